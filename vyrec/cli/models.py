"""The model of a command, which may be one rank of several."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from vyrec.driver.options import Options
from vyrec.runtime.ranks.job import ending_together, launched_ranks, mpi

if TYPE_CHECKING:
    from vyrec.driver.loading.model import Model
    from vyrec.driver.loading.text_check import TextCheck
    from vyrec.runtime.weights import WeightSource
    from vyrec.text.tokenizer import Tokenizer


@contextmanager
def leading(source: str, options: Options, stand_in: "WeightSource | None" = None) -> Iterator[None]:
    """Only one process, or rank 0, gets in. The others work for the model that it then loads, and exit."""
    if launched_ranks() == 1:
        yield
    elif mpi().COMM_WORLD.rank == 0:
        with ending_together():
            yield
    else:
        with ending_together():
            stage_of(source, options, stand_in)
        raise click.exceptions.Exit


def loaded(
    source: str,
    options: Options,
    stand_in: "WeightSource | None" = None,
    *,
    trial: "Callable[[Tokenizer], object] | None" = None,
) -> "Model":
    """Unless it can do with `stand_in` weights, a command needs text, and `trial` does what it will ask of that."""
    from vyrec.driver.loading.load import load_model
    from vyrec.driver.loading.text_check import TextCheck

    text = TextCheck(trial) if stand_in is None else None
    if launched_ranks() == 1:
        return load_model(source, options, progress=True, stand_in=stand_in, text=text)
    model = stage_of(source, options, stand_in, text)
    assert model is not None
    return model


def stage_of(
    source: str, options: Options, stand_in: "WeightSource | None", text: "TextCheck | None" = None
) -> "Model | None":
    from vyrec.driver.loading.ranks import load_stage

    return load_stage(source, options, mpi().COMM_WORLD, stand_in, text)
