"""The `vyrec` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys
from typing import Any

import click

from vyrec.cli.bench import bench
from vyrec.cli.compile import compile_
from vyrec.cli.devices import devices
from vyrec.cli.run import run
from vyrec.errors import Error

SIGNALLED = 128
"""Shells report this plus the number of the signal that ended a command."""


class Commands(click.Group):
    """Ends a failed command with one message, and an interrupted one with none."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(SIGNALLED + signal.SIGINT)
        except BrokenPipeError:
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(SIGNALLED + signal.SIGPIPE)
        except MemoryError:
            click.echo("error: Out of memory. Free some, or use smaller weights or a shorter context.", err=True)
        except (Error, OSError) as error:
            click.echo(f"error: {error}", err=True)
        ctx.exit(1)


@click.group(
    cls=Commands, commands=[compile_, run, bench, devices], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="vyrec")
def main() -> None:
    """Compile language models to machine code, and run them.

    SOURCE is a config.toml, a Hugging Face folder, config.json or hub id, a GGUF file, or a compiled artifact.
    """
