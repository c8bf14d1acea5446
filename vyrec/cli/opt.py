"""`vyrec-opt`: runs passes on IR text, as `mlir-opt` does."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.debugging import CRASH_REPRODUCER, PRINT_DEBUGINFO, reproduce_crashes
from vyrec.cli.failures import TRACEBACK, ReportsFailures
from vyrec.cli.input import piped_ir
from vyrec.cli.options import DISABLE_PASS, PLUGIN, user_path, with_instruments
from vyrec.driver.options import Options
from vyrec.errors import CompileError, ConfigError
from vyrec.formats.files import read_text
from vyrec.runtime.garbage import until_exit
from vyrec.runtime.publishing import replacing
from vyrec.tools.outputs import check_output, unless_plain_text

if TYPE_CHECKING:
    from vyrec.driver.compiler.toolchain import Toolchain
    from vyrec.passes.instruments import Instruments

STANDARD_INPUT = 0


class TakesOneDash(ReportsFailures):
    """MLIR's tests often write `-decompose`, in which click would find the short option `-o`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [re.sub(r"^-(?=[a-z][\w-]+(=|$))", "--", argument) for argument in args])


def flag(name: str, *others: str, **settings: Any) -> Any:
    return click.option(f"--{name}", *others, is_flag=True, **settings)


@click.command(
    cls=TakesOneDash,
    params=[TRACEBACK],
    context_settings={"ignore_unknown_options": True, "help_option_names": ["-h", "--help"]},
)
@click.argument("arguments", nargs=-1, metavar="[FILE] [--PASS[=OPTIONS]]...")
@click.option(
    "-p",
    "--passes",
    "--pass-pipeline",
    "--pass",
    "pipelines",
    multiple=True,
    metavar="PIPELINE",
    help="As in 'decompose,fewer-experts{top_k=4}'.",
)
@DISABLE_PASS
@PLUGIN
@click.option("-o", "--output", default="-", metavar="FILE", help="Default: standard output.")
@flag("split-input-file", help="Treat the chunks between lines of '// -----' separately.")
@flag("verify-diagnostics", "--parsing-diagnostics", help="Check the errors against '// expected-error {{text}}'.")
@flag("print-op-generic", "--mlir-print-op-generic", help="Print ops in MLIR's generic form.")
@flag("list-passes", help="List the passes, with those of plugins.")
@flag("verify-each", hidden=True, expose_value=False)  # It always does.
@PRINT_DEBUGINFO
@CRASH_REPRODUCER
@with_instruments
@click.version_option(package_name="vyrec")
def main(
    arguments: tuple[str, ...],
    pipelines: tuple[str, ...],
    output: str,
    split_input_file: bool,
    verify_diagnostics: bool,
    print_op_generic: bool,
    list_passes: bool,
    print_debuginfo: bool,
    crash_reproducer: Path | None,
    instruments: "Instruments",
    **shared: Any,
) -> None:
    """Run passes on the IR text in FILE, or on standard input. Each pass is also a flag, as in --decompose."""
    click.get_current_context().with_resource(until_exit())
    from vyrec.driver.compiler.toolchain import Toolchain
    from vyrec.tools.opt import Opt

    toolchain = Toolchain(Options.checked(**shared), instruments)
    if list_passes:
        return click.echo(pass_list(toolchain))
    file, flagged_passes = file_and_passes(arguments)
    source: Path | int = STANDARD_INPUT if file == "-" else user_path(file)
    instruments.spare(source)
    instruments.locations = print_debuginfo
    reproduce_crashes(instruments, crash_reproducer, toolchain.options.plugins, user_path(file))
    if output != "-":
        plugins = [Path(name) for plugin in toolchain.plugins for name in plugin.files]
        check_output(user_path(output), "-o", unless_plain_text, [source, *plugins])
    for name in toolchain.options.disable_passes:
        toolchain.registered_pass(name)
    opt = Opt(toolchain, [*pipelines, *flagged_passes], generic=print_op_generic)
    text = piped_ir() if file == "-" else read_text(user_path(file), CompileError)
    result, failures = opt.run(
        text.replace("\r\n", "\n"),
        "<stdin>" if file == "-" else file,
        split=split_input_file,
        verify_diagnostics=verify_diagnostics,
    )
    if output == "-" or not failures:
        write(result, output)
    if failures:
        raise CompileError("\nerror: ".join(map(str, failures))) from failures[0].__cause__


def file_and_passes(arguments: tuple[str, ...]) -> tuple[str, list[str]]:
    """Of what click did not take. A flag `--name=options` is the pass `name{options}`."""
    files, passes = [], []
    for argument in arguments:
        if argument == "-" or not argument.startswith("-"):
            files.append(argument)
        else:
            name, _, given = argument.lstrip("-").partition("=")
            passes.append(f"{name}{{{given}}}" if given else name)
    if len(files) > 1:
        raise click.UsageError(f"Give one file, not {files[0]} and {files[1]}. Passes go after -p.")
    return files[0] if files else "-", passes


def write(text: str, output: str) -> None:
    try:
        with click.open_file("-", "w", "utf-8") if output == "-" else replacing(user_path(output)) as stream:
            stream.write(text)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(f"{output} cannot be written: {error.strerror}. Name another file with -o.") from None


def pass_list(toolchain: "Toolchain") -> str:
    from vyrec.passes.pipeline import REQUIRED, level_of, summary_of

    lines = []
    for name, registered in toolchain.registered_passes.items():
        place = " ".join(f"{key} {value}" for key, value in registered.insertion_point.items() if value)
        role = (
            f"from {registered.plugin.name}, {place}"
            if registered.plugin
            else f"{level_of(name)}, {'required' if name in REQUIRED else 'optional'}"
        )
        options = "".join(
            f" {option}"
            for option in getattr(registered.kind, "__dataclass_fields__", ())
            if option not in ("name", "changes_results")
        )
        lines += [f"{name} ({role}{'; options:' * bool(options)}{options})", f"    {summary_of(registered.kind)}"]
    return "\n".join(lines)
