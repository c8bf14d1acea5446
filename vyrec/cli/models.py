"""The model of a command, which may be one rank of several."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from vyrec.driver.options import Options
from vyrec.errors import Error
from vyrec.runtime.ranks.ring import launched_ranks, mpi

if TYPE_CHECKING:
    from vyrec.driver.model import Model
    from vyrec.runtime.weights import WeightSource


@contextmanager
def ending_together() -> Iterator[None]:
    """A rank that fails would wait for the others as it exits. This makes it end them instead."""
    world = mpi().COMM_WORLD
    from mpi4py.run import set_abort_status

    try:
        yield
    except BaseException as error:
        if not (isinstance(error, click.exceptions.Exit) and error.exit_code == 0):
            set_abort_status(1)
        if world.rank and isinstance(error, Error | OSError):
            raise Error(f"rank {world.rank} on {socket.gethostname()}: {error}") from None
        raise


@contextmanager
def leading(source: str, options: Options, stand_in: "WeightSource | None" = None) -> Iterator[None]:
    """Only one process, or rank 0, gets in. The others work for the model that it then loads, and exit."""
    if launched_ranks() == 1:
        yield
        return
    with ending_together():
        if mpi().COMM_WORLD.rank:
            loaded(source, options, stand_in)
        yield


def loaded(source: str, options: Options, stand_in: "WeightSource | None" = None) -> "Model":
    if launched_ranks() == 1:
        from vyrec.driver.loading import load_model

        return load_model(source, options, progress=True, stand_in=stand_in)
    from vyrec.driver.ranks import load_share

    if (model := load_share(source, options, mpi().COMM_WORLD, stand_in)) is None:
        raise click.exceptions.Exit
    return model
