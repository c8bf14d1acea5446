"""The options with which `vyrec compile` and `vyrec-opt` help to find a faulty pass."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vyrec.cli.options import user_path

if TYPE_CHECKING:
    from vyrec.passes.instruments import Instruments

PRINT_DEBUGINFO = click.option(
    "--print-debuginfo", "--mlir-print-debuginfo", is_flag=True, help="Print each op's location, as loc(...)."
)
CRASH_REPRODUCER = click.option(
    "--crash-reproducer",
    "--mlir-pass-pipeline-crash-reproducer",
    "crash_reproducer",
    type=user_path,
    metavar="FILE",
    help="If a pass fails, write its input there, with the command that runs it alone.",
)


def reproduce_crashes(instruments: "Instruments", path: Path | None, plugins: Sequence[str], source: Path) -> None:
    if path:
        from vyrec.tools.reproducers import CrashReproducer, check_place

        check_place(path, CrashReproducer.FLAG, source)
        instruments.on_failure = CrashReproducer(path, plugins)
