"""The functions that tell a caller about statuses and outputs."""

from collections.abc import Mapping

from xdsl.dialects.builtin import i64

from vyrec.backends.cpu.generate_interface.emitting import (
    export,
)
from vyrec.backends.cpu.generate_interface.interface import MESSAGES, Interface, Status
from vyrec.backends.cpu.generate_workers.emitting import function
from vyrec.dialects import vec


def text_by_number(model: Interface, name: str, texts: Mapping[int, str], otherwise: str | None) -> vec.FunctionOp:
    e = function(i64)
    cell = e.emit(vec.LocalOp, vec.pointer, size=8)

    def choose(message: str) -> None:
        text = message.encode() + b"\0"
        words = [int.from_bytes(text[start : start + 8], "little") for start in range(0, len(text), 8)]
        e.store(e.emit(vec.TableOp, vec.pointer, values=words), cell)

    if otherwise is None:
        e.store(e.scalar(0), cell)
    else:
        choose(otherwise)
    for number, message in texts.items():
        with e.when(e.arguments[0].equals(number)):
            choose(message)
    return export(e, model, name, e.load(i64, cell))


def output_bytes(model: Interface) -> vec.FunctionOp:
    e = function(i64, i64, i64)
    (chosen, count, rows), size = e.arguments, e.scalar(Status.BAD_ARGUMENT)
    in_range = (rows >= 0) & (rows <= count) & (count <= model.context)
    for number, output in enumerate(model.outputs):
        size = (in_range & chosen.equals(number)).select((count if output.per_token else rows) * output.row_bytes, size)
    return export(e, model, "output_bytes", size)


def listings(model: Interface) -> list[vec.FunctionOp]:
    outputs = dict(enumerate(model.outputs))
    return [
        text_by_number(model, "describe", {int(status): text for status, text in MESSAGES.items()}, "unknown status"),
        text_by_number(model, "output_name", {number: output.name for number, output in outputs.items()}, None),
        text_by_number(model, "output_format", {number: output.format for number, output in outputs.items()}, None),
        output_bytes(model),
    ]
