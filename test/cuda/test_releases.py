"""`releases/4` is an artifact of format 4, with a persistent kernel for `(x @ w.T) @ w.T`. It never changes."""

from pathlib import Path

import numpy as np
from support.logits import assert_close

from vyrec.driver.options import Options
from vyrec.driver.targets import device_for
from vyrec.runtime.artifact import read_artifact
from vyrec.runtime.program import CompiledProgram


def test_an_older_persistent_kernel_gives_way_to_a_graph(calls):
    artifact, rng = read_artifact(Path(__file__).parent / "releases/4"), np.random.default_rng(0)
    x, w, y = (rng.standard_normal((rows, 32), np.float32) for rows in (3, 32, 3))
    executable = device_for(Options(target="cuda")).load(artifact, "p", None)
    CompiledProgram(artifact.manifest.programs["p"], executable)(x=x, w=w, y=y)
    executable.close()
    assert_close(y, x @ w.T @ w.T)
    assert calls["cuLaunchKernelEx"] and not calls["persistent"]
