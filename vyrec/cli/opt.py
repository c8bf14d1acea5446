"""`vyrec-opt`: runs passes on IR text, as `mlir-opt` does."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import IO

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException, ParseError
from xdsl.xdsl_opt_main import xDSLOptMain

from vyrec.dialects.text import new_context, verify
from vyrec.errors import ConfigError, Error
from vyrec.passes.pipeline import PASSES


class Opt(xDSLOptMain):
    def register_all_dialects(self) -> None:
        self.ctx = new_context()

    def register_all_passes(self) -> None:
        kinds: dict[str, type[ModulePass]] = {"cse": CommonSubexpressionElimination, **PASSES}
        for name in kinds:
            self.register_pass(name, partial(kinds.__getitem__, name))

    def get_input_stream(self) -> tuple[IO[bytes], str]:
        return super().get_input_stream()[0], "mlir"  # Whatever the file's extension.

    def setup_pipeline(self) -> None:
        try:
            super().setup_pipeline()
        except (ValueError, ArgSpecParseError) as error:
            known = ", ".join(self.available_passes)
            raise ConfigError(f"cannot read the pipeline: {str(error).rstrip()}\nThe passes are {known}.") from None
        report = self.pipeline.callback

        def verify_and_report(previous: ModulePass | None, module: ModuleOp, following: ModulePass | None) -> None:
            if not self.args.disable_verify:
                verify(module, f"after {previous.name}" if previous else self.get_input_name())
            if report is not None:
                report(previous, module, following)

        self.pipeline = replace(self.pipeline, callback=verify_and_report)

    def apply_passes(self, prog: ModuleOp) -> None:
        try:
            super().apply_passes(prog)
        except Error as error:
            raise DiagnosticException(str(error)) from None  # The kind that --verify-diagnostics prints.


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        Opt("Run passes on vyrec's IR text.", arguments).run()
    except (Error, DiagnosticException, ParseError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: {error}")
