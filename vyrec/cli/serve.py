"""`vyrec serve`"""

from collections.abc import Callable
from typing import Any

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import Command, source_and_options, user_path
from vyrec.driver.options import Options
from vyrec.server.settings import Settings


def count(name: str, least: int, help: str) -> Callable[[Command], Command]:
    default = getattr(Settings, name.replace("-", "_"))
    return click.option(
        f"--{name}", type=click.IntRange(least), default=default, show_default=True, metavar="N", help=help
    )


@click.command()
@source_and_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--api-key", envvar="VYREC_API_KEY", show_envvar=True, help="Every route but /health asks for it.")
@click.option("--name", help="What /v1/models calls the model. Default: its hub id or file name.")
@count("parallel", 1, "Answers that share a step.")
@count("queue", 0, "Answers that may wait for them. More get 429.")
@count("prompt-piece", 1, "Tokens of prompts in a step while answers are streaming.")
@count("kept-tokens", 0, "Tokens of ended requests to keep for later prompts.")
@count("max-body", 1, "Bytes in a request. More get 413.")
def serve(source: str, options: Options, host: str, port: int, name: str | None, **chosen: Any) -> None:
    """Answer OpenAI's chat and completion requests over HTTP."""
    if (key := chosen["api_key"]) is not None and (not key or key != key.strip()):
        raise click.UsageError("--api-key is empty, or has a space at an end. No client could send it.")
    from vyrec.driver.terminal import warn
    from vyrec.server import listening

    path = user_path(source)
    settings = Settings(name or (path.absolute().name if path.exists() else source), **chosen)
    with leading(source, options), listening.listen(host, port) as listener:
        if not key and not listening.is_loopback(listener):
            warn(f"{listening.url_of(listener)} is open to other machines, and there is no --api-key.")
        with loaded(source, options) as model:
            listening.serve(model, listener, settings)
