"""Writes vyrec/runtime/vulkan/binding.py from Khronos' registry: `python tools/generate_vulkan_binding.py`.

The binding holds only what its neighbours mention: commands by their own names, and structures and constants as
`vk.BufferCreateInfo` and `vk.WHOLE_SIZE`. To use something new, mention it and run this again.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from vulkan_object import get_vulkan_object
from vulkan_object.vulkan_object import Member, Param

BINDING = Path(__file__).parent.parent / "vyrec/runtime/vulkan/binding.py"
REGISTRY = get_vulkan_object()
SCALARS = {
    "void": "None",
    "char": "c_char",
    "float": "c_float",
    "size_t": "c_size_t",
    "int32_t": "c_int32",
    "uint8_t": "c_uint8",
    "uint32_t": "c_uint32",
    "uint64_t": "c_uint64",
    "VkBool32": "c_uint32",
    "VkDeviceSize": "c_uint64",
    "VkDeviceAddress": "c_uint64",
    "VkResult": "Result",
    **dict.fromkeys(REGISTRY.handles, "Handle"),
    **{name: "c_int32" for name in REGISTRY.enums if name != "VkResult"},
    **{name: f"c_uint{bits.bitWidth}" for name, bits in (REGISTRY.flags | REGISTRY.bitmasks).items()},
}
VALUES = {
    **{name: constant.value for name, constant in REGISTRY.constants.items()},
    **{field.name: field.value for enum in REGISTRY.enums.values() for field in enum.fields},
    **{flag.name: flag.value for bitmask in REGISTRY.bitmasks.values() for flag in bitmask.flags},
}
HEAD = f'''"""The part of Vulkan {REGISTRY.headerVersionComplete} that vyrec uses, for 64-bit hosts.

Written by tools/generate_vulkan_binding.py. Do not edit it.
"""

from ctypes import IMPORTS
from typing import Any

Handle = c_uint64
Result = c_int32


class Tagged(Structure):
    """A structure that starts with its own type."""

    TAG: int

    def __init__(self, **members: Any) -> None:
        if unknown := members.keys() - {{field[0] for field in self._fields_}}:
            raise TypeError(f"{{type(self).__name__}} has no member {{min(unknown)}}")
        super().__init__(sType=self.TAG, **members)

'''


def with_parts(name: str) -> Iterator[str]:
    """A structure, after those that it holds by value."""
    for member in REGISTRY.structs[name].members:
        if member.type in REGISTRY.structs and not member.pointer:
            yield from with_parts(member.type)
    yield name


def c_type(item: Member | Param, structures: list[str]) -> str:
    """A pointer to a structure that is not among `structures` can only be null, and needs no type."""
    type = item.type.removeprefix("Vk") if item.type in structures else SCALARS.get(item.type)
    if item.pointer and item.type == "char":
        return "c_char_p" if item.fullType.count("*") == 1 else "POINTER(c_char_p)"
    if item.pointer:
        return "c_void_p" if type in (None, "None") else f"POINTER({type})"
    assert type, f"{item.type} has no ctypes form"
    return " * ".join([type, *(str(VALUES.get(size, size)) for size in reversed(item.fixedSizeArray))])


def structure(name: str, earlier: list[str]) -> str:
    struct = REGISTRY.structs[name]
    fields = ", ".join(f'("{member.name}", {c_type(member, earlier)})' for member in struct.members)
    base, tag = ("Tagged", f"    TAG = {VALUES[struct.sType]}\n") if struct.sType else ("Structure", "")
    return f"class {name.removeprefix('Vk')}({base}):\n{tag}    _fields_ = [{fields}]\n"


def in_order(names: list[str]) -> list[str]:
    """Each structure after those that it holds or points to."""
    ordered: dict[str, None] = {}

    def visit(name: str) -> None:
        for member in REGISTRY.structs[name].members:
            if member.type in names and member.type != name:
                visit(member.type)
        ordered[name] = None

    for name in names:
        visit(name)
    return list(ordered)


def signature(name: str, structures: list[str]) -> str:
    command = REGISTRY.commands[name]
    types = [SCALARS[command.returnType], *(c_type(parameter, structures) for parameter in command.params)]
    return f'"{name}": ({", ".join(types)}),'


def generate() -> str:
    users = "".join(path.read_text() for path in BINDING.parent.glob("*.py") if path != BINDING)
    names = sorted(set(re.findall(r"\bvk\.(\w+)", users)))
    commands = sorted(set(re.findall(r"\bvk[A-Z]\w+", users)) - {"vkGetInstanceProcAddr"})
    named = [f"Vk{name}" for name in names if f"Vk{name}" in REGISTRY.structs]
    structures = in_order(sorted({part for name in named for part in with_parts(name)}))
    codes = {code for name in commands for code in REGISTRY.commands[name].errorCodes or ()}
    errors = sorted((VALUES[code], code) for code in codes if code in VALUES)
    text = "\n".join(
        [
            HEAD,
            *(f"{name} = {VALUES[f'VK_{name}']}" for name in names if f"VK_{name}" in VALUES),
            f"\nERROR_NAMES = {dict(reversed(errors))}",
            *(structure(name, structures) for name in structures),
            "SIGNATURES: dict[str, tuple[Any, ...]] = {",
            *(signature(name, structures) for name in commands),
            '}\n"""The result of each command, then its parameters."""',
        ]
    )
    text = text.replace("IMPORTS", ", ".join(["POINTER", "Structure", *ctypes_in(text)]))
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(BINDING)]
    return subprocess.run(formatter, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def ctypes_in(text: str) -> list[str]:
    """In the order that ruff wants imports: c_uint8 before c_uint32."""
    names = set(re.findall(r"\bc_\w+", text))
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(2), name))


if __name__ == "__main__":
    BINDING.write_text(generate())
