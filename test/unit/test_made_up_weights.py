"""Weights that are made up lie in no file."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import vyrec
from vyrec.runtime.artifact import read_artifact
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.random_weights import RandomWeights


def test_they_cannot_be_read_in_place():
    step = read_artifact(Path(__file__).parents[1] / "releases/2/avx2").manifest.programs["step"]
    experts = SimpleNamespace(source="experts", stored_format="f32", loader=None, mapped=True)
    executable = CpuExecutable(step, workers=None)
    executable.entry = SimpleNamespace(weights=[experts])
    with pytest.raises(vyrec.CheckpointError, match="experts is read in place"):
        executable.load_weights(RandomWeights(), {}, None)
