"""`vyrec serve`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import source_and_options, user_path
from vyrec.cli.server_settings import with_settings
from vyrec.driver.options import Options
from vyrec.errors import ConfigError, Error
from vyrec.server.settings import Settings

if TYPE_CHECKING:
    from vyrec.text.tokenizer import Tokenizer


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


@click.command()
@source_and_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free one.")
@click.option("--name", help="What /v1/models calls the model. Default: its hub id or file name.")
@click.option(
    "--chat-template", metavar="FILE", callback=read_template, help="A Jinja template, in place of the checkpoint's."
)
@with_settings
def serve(
    source: str,
    options: Options,
    host: str,
    port: int,
    name: str | None,
    chat_template: tuple[str, Path] | None,
    settings: Settings,
) -> None:
    """Answer requests in OpenAI's and Anthropic's APIs over HTTP."""
    if not host.strip():  # As from an unset variable. A socket takes it for every address.
        raise click.UsageError("--host is empty. Give an address, such as 0.0.0.0 for all, or leave it out.")
    from vyrec.driver.loading.disk_cache import check_cache_dir
    from vyrec.driver.terminal import warn
    from vyrec.formats.sources import hub_name_of
    from vyrec.server import listening
    from vyrec.text.language_model import tokenizer_of

    path = user_path(source)
    name = name or (path.absolute().name if path.exists() else str(hub_name_of(source) or source))
    settings = replace(settings, name=name, hosts=(*settings.hosts, host.lower()))
    if settings.cache_dir:
        check_cache_dir(settings.cache_dir)

    def with_template(tokenizer: "Tokenizer") -> "Tokenizer":
        return tokenizer.with_template(*chat_template) if chat_template else tokenizer

    with leading(source, options), listening.listen(host, port) as listener:
        if settings.api_key is None and not listening.is_loopback(listener):
            warn(f"{listening.url_of(listener)} is open to other machines, and there is no --api-key.")
        with loaded(source, options, trial=with_template) as model:
            model.tokenizer = with_template(tokenizer_of(model))
            listening.serve(model, listener, settings)
