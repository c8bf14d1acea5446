"""Each kernel becomes a SPIR-V module of its own, which the host launches."""

from collections.abc import Mapping
from urllib.parse import quote

from xdsl.dialects.builtin import ModuleOp

from vyrec.backends.translator import Translation, Translator
from vyrec.backends.vulkan import spirv
from vyrec.backends.vulkan.spirv.assembler import assemble
from vyrec.passes.instruments import Instruments


def as_files(texts: Mapping[str, str]) -> dict[str, str]:
    """A name in edited IR may hold any character, a slash or a newline too."""
    names = {name: quote(name, safe="") for name in texts}
    return {f"{names[name]}.spvasm": f"; kernel {names[name]}\n{text}" for name, text in texts.items()}


class VulkanTranslator(Translator):
    def compile(self, module: ModuleOp, instruments: Instruments) -> Translation:
        with instruments.timing("SPIR-V"):
            texts = spirv.translate(module)
            binaries = {name: assemble(text) for name, text in texts.items()}
        instruments.dump("kernels.spvasm", "\n".join(as_files(texts).values()))
        return Translation(b"".join(binaries.values()), binaries)

    def emit(self, module: ModuleOp, stage: str) -> dict[str, str]:
        return as_files(spirv.translate(module))
