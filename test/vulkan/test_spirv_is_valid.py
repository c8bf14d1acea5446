"""Khronos' own tools accept every kernel. They must be on PATH."""

import subprocess

import pytest
from support import write_gguf


def modules_in(text):
    return dict(part.split("\n", 1) for part in text.split("; kernel ")[1:])


@pytest.mark.parametrize(("variant", "format"), [("v3", "q4_k"), ("granitemoe", "q4_0"), ("llama-tied", "f16")])
def test_every_kernel_of_a_model(tmp_path, cli, variant, format):
    source = write_gguf(tmp_path / "model.gguf", variant, format=format)
    modules = modules_in(cli("compile", source, "--emit", "spirv").stdout)
    assert any(name.startswith(f"matmul_{format}") for name in modules)
    assert any(name.startswith("attention") and "OpGroupNonUniformFMax" in text for name, text in modules.items())
    for name, text in modules.items():
        binary, environment = tmp_path / f"{name}.spv", ("--target-env", "vulkan1.3")
        subprocess.run(["spirv-as", *environment, "-o", binary, "-"], input=text, text=True, check=True)
        subprocess.run(["spirv-val", *environment, binary], check=True)
