"""The MPI job that this process may be a part of."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vyrec.errors import ConfigError, Error

LAUNCHERS_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
"""Set by Open MPI, by MPICH, Intel MPI and Slurm's PMI-2, and by MVAPICH."""


def launched_ranks() -> int:
    """How many processes a launcher has started with this one."""
    if os.environ.get("VYREC_NO_RANKS"):
        return 1
    names = (*LAUNCHERS_SIZES, *["SLURM_STEP_NUM_TASKS"] * ("PMIX_RANK" in os.environ))
    return next((int(size) for name in names if (size := os.environ.get(name, "")).isdecimal()), 1)


def mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ConfigError(
            f"Several ranks need mpi4py and an MPI library: {str(error).splitlines()[0]}. "
            "Install them with pip install 'vyrec[mpi]' and, on Debian, apt install openmpi-bin. "
            "To run each process by itself, set VYREC_NO_RANKS=1."
        ) from None
    return MPI


@contextmanager
def ending_together() -> Iterator[None]:
    """A rank that fails would wait for the others as it exits. This makes it end them instead."""
    rank = mpi().COMM_WORLD.rank
    from mpi4py.run import set_abort_status

    try:
        yield
    except BaseException as error:
        set_abort_status(1)
        if rank and isinstance(error, Error) and not str(error).startswith("Rank "):
            error.args = (f"rank {rank} on {socket.gethostname()}: {error}",)
        raise
