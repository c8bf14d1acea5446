"""The buffers and sizes of the programs that run on a model's sequences."""

from collections.abc import Mapping
from typing import NamedTuple

from vyrec.errors import CompileError
from vyrec.runtime.abi import INPUTS, LOGITS, SLOT_ENTRIES, STATE_INPUTS
from vyrec.runtime.manifest import ARRAY_FORMATS, STEP, Buffer, Entry

WANTS = "wants_"
"""Before an output's name, a size that is 0 in a call that can skip it, and otherwise 1."""


class Signature(NamedTuple):
    """What a caller gives to a second program, and what it gets."""

    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]


def filled_inputs(entry: Entry) -> dict[str, str]:
    """`INPUTS`, the slot mappings of the program's sliding-window caches, and the tables of its recurrent states."""
    slots = {sliding.name: SLOT_ENTRIES for sliding in entry.sliding_caches}
    return INPUTS | ({"places": "tokens"} | slots if slots else {}) | (STATE_INPUTS if entry.state_pages else {})


def inputs_of(entry: Entry) -> dict[str, Buffer]:
    """By what they hold. Edited IR may have renamed those of the step, which go by their order."""
    inputs = [buffer for buffer in entry.buffers if buffer.role == "input"]
    lacks_places = bool(entry.sliding_caches) and all(buffer.name != "places" for buffer in inputs)
    ordered = [*INPUTS, *["places"] * lacks_places] if entry.name == STEP else []
    names = [*ordered, *(buffer.name for buffer in inputs[len(ordered) :])]
    return dict(zip(names, inputs, strict=False))


def given_inputs(entry: Entry) -> dict[str, Buffer]:
    """Those that the caller gives."""
    filled = filled_inputs(entry).keys() - {"tokens"}
    return {name: buffer for name, buffer in inputs_of(entry).items() if name not in filled}


def outputs_of(entry: Entry) -> dict[str, Buffer]:
    """A step that has none named `logits` has them first."""
    outputs = {buffer.name: buffer for buffer in entry.buffers if buffer.role == "output"}
    if entry.name == STEP and LOGITS not in outputs:
        return dict(zip([LOGITS, *list(outputs)[1:]], outputs.values(), strict=False))
    return outputs


def has_rows(buffer: Buffer, *sizes: str) -> bool:
    rows, *rest = buffer.shape
    return rows in sizes and all(isinstance(size, int) for size in rest) and buffer.format in ARRAY_FORMATS


def check_signature(entry: Entry) -> None:
    """Refuse a program whose buffers the runtime could not fill or cut into steps."""
    filled, formats = filled_inputs(entry), ", ".join(sorted(ARRAY_FORMATS))

    def require(condition: bool, cure: str) -> None:
        if not condition:
            raise CompileError(f"@{entry.name} cannot run on a model's sequences. {cure}.")

    require("tokens" in entry.bounds, "Give it the size `tokens`")
    for name, buffer in inputs_of(entry).items():
        if name in filled:
            require((buffer.format, buffer.shape) == ("u32", (filled[name],)), f"Make {name} a u32[{filled[name]}]")
        else:
            require(has_rows(buffer, "tokens"), f"Give the input {name} a row for each of `tokens`, in {formats}")
    for name, buffer in outputs_of(entry).items():
        cure = f"Give the output {name} a row for each of `tokens` or of `outputs`, in one of {formats}"
        require(has_rows(buffer, "tokens", "outputs"), cure)
