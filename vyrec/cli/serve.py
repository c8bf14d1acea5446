"""`vyrec serve`"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import Command, decorated, source_and_options, user_path
from vyrec.cli.run import SAMPLING_HELP, check_sampling
from vyrec.driver.options import Options
from vyrec.errors import ConfigError, Error
from vyrec.server.settings import LEAST, Settings, check_key, checked_host, checked_origin

if TYPE_CHECKING:
    from vyrec.text.tokenizer import Tokenizer

KEY_VARIABLE = "VYREC_API_KEY"
SAMPLING = [name for name in SAMPLING_HELP if name != "seed"]


def count(name: str, help: str) -> Callable[[Command], Command]:
    key = name.replace("-", "_")
    return click.option(
        f"--{name}",
        type=click.IntRange(LEAST[key]),
        default=getattr(Settings, key),
        show_default=True,
        metavar="N",
        help=help,
    )


def read_key(ctx: click.Context, option: click.Parameter, given: str | None) -> str | None:
    """click would take an empty variable for an unset one, and leave the server open."""
    name, key = (KEY_VARIABLE, os.environ.get(KEY_VARIABLE)) if given is None else ("--api-key", given)
    try:
        check_key(name, key)
    except ConfigError as error:
        raise click.UsageError(str(error)) from None
    return key


def each(checked: Callable[[str], str]) -> Callable[[click.Context, click.Parameter, tuple[str, ...]], tuple[str, ...]]:
    def callback(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(map(checked, given))
        except ConfigError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def read_template(ctx: click.Context, option: click.Parameter, given: str | None) -> tuple[str, Path] | None:
    from vyrec.formats.files import read_text

    if given is None:
        return None
    if not (path := user_path(given)).is_file():
        raise click.BadParameter(f"{given!r:.80} is not a file. Save the Jinja template in one, and give its path.")
    try:
        source = read_text(path, ConfigError)
    except (Error, OSError) as error:
        raise click.BadParameter(str(error)) from None
    if not source.strip():
        raise click.BadParameter(f"{path} is empty. Put a Jinja template in it, or leave the flag out.")
    return source, Path(path.name)  # Errors reach clients, who are not told the folder.


def sampling_defaults(command: Command) -> Command:
    options = (
        click.option(
            f"--{name.replace('_', '-')}",
            type=int if name == "top_k" else float,
            callback=check_sampling,
            help=f"{SAMPLING_HELP[name]} For requests that leave it out.",
        )
        for name in SAMPLING
    )
    return decorated(command, *options)


@click.command()
@source_and_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--api-key", callback=read_key, help=f"Every route but /health asks for it. Default: ${KEY_VARIABLE}.")
@click.option("--name", help="What /v1/models calls the model. Default: its hub id or file name.")
@count("parallel", "The most completions in a batch.")
@count("queue", "Answers that may wait for them. More get 429.")
@count("prompt-piece", "The prefill chunk: prompt tokens in a step while completions are running.")
@count("kept-tokens", "Tokens of ended requests to keep for later prompts.")
@count("max-body", "Bytes in a request. More get 413.")
@count("max-logprobs", "Log-probabilities that unsent replies may hold together.")
@count("max-stored", "Bytes of responses to keep in memory for previous_response_id. 0 keeps none.")
@click.option(
    "--max-tokens", type=click.IntRange(1), metavar="N", help="The longest answer, whatever a request asks for."
)
@sampling_defaults
@click.option(
    "--chat-template", metavar="FILE", callback=read_template, help="A Jinja template, in place of the checkpoint's."
)
@click.option(
    "--cors-origin",
    "cors_origins",
    multiple=True,
    metavar="ORIGIN",
    callback=each(checked_origin),
    help="Let web pages from there use the server, as http://localhost:3000, or * for all. May repeat.",
)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    callback=each(checked_host),
    help="Another name by which local clients or a proxy reach a server that has no key. May repeat.",
)
@click.option("--log-prompts", is_flag=True, help="Put each request's prompt in its log line.")
@click.option("--quiet", is_flag=True, help="Log no line for each request.")
def serve(
    source: str,
    options: Options,
    host: str,
    port: int,
    name: str | None,
    chat_template: tuple[str, Path] | None,
    hosts: tuple[str, ...],
    **chosen: Any,
) -> None:
    """Answer requests in OpenAI's and Anthropic's APIs over HTTP."""
    if not host.strip():  # As from an unset variable. A socket takes it for every address.
        raise click.UsageError("--host is empty. Give an address, such as 0.0.0.0 for all, or leave it out.")
    from vyrec.driver.terminal import warn
    from vyrec.formats.sources import hub_name_of
    from vyrec.server import listening
    from vyrec.text.language_model import tokenizer_of

    path = user_path(source)
    sampling = {option: value for option in SAMPLING if (value := chosen.pop(option)) is not None}
    name = name or (path.absolute().name if path.exists() else str(hub_name_of(source) or source))
    settings = Settings(name, sampling=sampling, hosts=(*hosts, host.lower()), **chosen)

    def with_template(tokenizer: "Tokenizer") -> "Tokenizer":
        return tokenizer.with_template(*chat_template) if chat_template else tokenizer

    with leading(source, options), listening.listen(host, port) as listener:
        if settings.api_key is None and not listening.is_loopback(listener):
            warn(f"{listening.url_of(listener)} is open to other machines, and there is no --api-key.")
        with loaded(source, options, trial=with_template) as model:
            model.tokenizer = with_template(tokenizer_of(model))
            listening.serve(model, listener, settings)
