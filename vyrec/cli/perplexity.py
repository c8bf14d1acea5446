"""`vyrec perplexity`"""

import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import click

from vyrec.cli.models import leading, loaded
from vyrec.cli.options import FILE, JSON, source_and_options, user_path
from vyrec.cli.text_file import text_in
from vyrec.driver.options import Options
from vyrec.errors import ConfigError


@click.command()
@source_and_options
@click.option("--file", "text_file", type=FILE, required=True, help="The text, in UTF-8.")
@click.option("--chunks", "most", type=click.IntRange(1), metavar="N", help="Score only the first N chunks.")
@JSON
def perplexity(source: str, options: Options, text_file: Path, most: int | None, as_json: bool) -> None:
    """Measure the perplexity on a text, as llama.cpp does.

    The text is cut into chunks of --context tokens, by default 512, and the second half of each is scored.
    """
    from vyrec.driver.terminal import progress_bar
    from vyrec.tools.perplexity import CONTEXT, LEAST_CONTEXT, chunks_of, codec_for, measure_perplexity

    if (size := options.context or CONTEXT) < LEAST_CONTEXT:
        raise ConfigError(f"--context is {size}, which leaves too little to score. Give at least {LEAST_CONTEXT}.")
    text_file, options = user_path(text_file), replace(options, context=size, speculate="off")
    with leading(source, options):
        chunked = partial(chunks_of, text=text_in(text_file), size=size, place=str(text_file))
        with loaded(source, options, trial=partial(chunked, most=1)) as model:
            chunks = chunked(codec_for(model), most=most)
            with progress_bar("scoring", total=len(chunks), unit=" chunks") as bar:
                found = measure_perplexity(model, chunks, bar.update)
    basis = f"{found.scored_tokens:,} tokens of {found.chunks:,} chunks of {found.context:,}"
    line = f"perplexity {found.perplexity:.4f} +/- {found.standard_error:.4f}, on {basis}"
    click.echo(json.dumps(asdict(found)) if as_json else line)
