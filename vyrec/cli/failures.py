"""How a command ends when it cannot finish."""

import os
import signal
import sys
import traceback
from typing import Any

import click

from vyrec.errors import Error

SIGNALLED = 128
"""Shells report this plus the number of the signal that ended a command."""
TRACEBACK = click.Option(
    ["--traceback"],
    is_flag=True,
    expose_value=False,
    callback=lambda ctx, option, value: ctx.meta.update(traceback=value),
    help="On an error, such as a plugin's exception, print Python's traceback too.",
)


class ReportsFailures(click.Command):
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
            if ctx.meta.get("traceback"):
                traceback.print_exception(error)
            click.echo(f"error: {error}", err=True)
        ctx.exit(1)
