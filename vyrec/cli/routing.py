"""`vyrec routing`"""

from pathlib import Path

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import FILE, source_and_options, user_path
from vyrec.driver.options import Options
from vyrec.errors import ConfigError, InputError


@click.command()
@source_and_options
@click.option("--file", "text_file", type=FILE, required=True, help="Text like that which the model is to work on.")
@click.option("-o", "--output", type=FILE, required=True, help="The JSON file to write, for --routing-counts.")
def routing(source: str, options: Options, text_file: Path, output: Path) -> None:
    """Count how often each expert is chosen on a text, so that a GPU can keep those that are used most."""
    from vyrec.cli.text_file import text_in
    from vyrec.driver.placement.routing_counts import KEY, write_counts
    from vyrec.driver.sources.opening import looks_compiled
    from vyrec.driver.terminal import progress_bar
    from vyrec.tools.outputs import check_output, start_of
    from vyrec.tools.routing import count_routing, experts_in, with_routing

    text_file, output, options = user_path(text_file), user_path(output), with_routing(options)
    if looks_compiled(user_path(source)):
        raise ConfigError(f"{source} is already compiled, and does not tell its routing. Give the model itself.")
    with leading(source, options):
        check_output(
            output, "-o", lambda old: None if KEY.encode() in start_of(old) else "holds no counts", [text_file]
        )
        if not (text := text_in(text_file)).strip():
            raise InputError(f"{text_file} has no text. Give some thousands of words.")
        with loaded(source, options) as model:
            if not experts_in(model):
                raise ConfigError(f"{source} has no routed experts, so there is nothing to count.")
            assert model.tokenizer
            tokens = model.tokenizer.encode_prompt(text)
            with progress_bar("counting", total=len(tokens), unit=" tokens") as bar:
                counts = count_routing(model, tokens, bar.update)
    write_counts(output, counts)
    share = sum(sum(sorted(own)[-max(len(own) // 4, 1) :]) for own in counts.values()) / sum(map(sum, counts.values()))
    click.echo(f"wrote {output}: the busiest quarter of the experts took {share:.0%} of {len(tokens):,} tokens' routes")
