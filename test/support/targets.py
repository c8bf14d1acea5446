"""The targets whose code this machine can run."""

import pytest

from vyrec.targets.cpu import NAMED_CPUS, host

RUNNABLE = [name for name, cpu in NAMED_CPUS.items() if cpu.features <= host().features]


@pytest.fixture(params=RUNNABLE)
def target(request):
    """The name of each runnable target in turn."""
    return request.param
