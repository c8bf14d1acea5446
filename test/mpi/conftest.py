"""These tests start local ranks with Open MPI's `mpirun`, and need the `mpi` extra."""

import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from support.tiny_runs import write_tiny

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "900")


class Job(subprocess.Popen):
    def hear(self, pattern):
        """Read standard error until a line matches."""
        heard = []
        for line in self.stderr:
            if found := re.search(pattern, line):
                return found
            heard.append(line)
        pytest.fail("".join(heard))

    def process_of(self, rank):
        return int(self.hear(rf"rank {rank} has .* in process (\d+)")[1])

    def end(self, code=0, stdin=None):
        """Its standard output and error."""
        output, errors = self.communicate(stdin)
        assert self.returncode == code, errors
        return output, errors


@pytest.fixture
def mpirun():
    """Takes the arguments of each rank's Python."""

    def start(*ranks):
        words = [str(word) for rank in ranks for word in (":", "-n", 1, sys.executable, *rank)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        job = stack.enter_context(Job([*MPIRUN, *words[1:]], text=True, **pipes))
        stack.callback(job.terminate)
        return job

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def layered(tmp_path_factory):
    """The tiny model with four layers."""
    return write_tiny(tmp_path_factory.mktemp("models") / "layered", num_hidden_layers=4)
