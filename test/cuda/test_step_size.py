"""Loading, planning and compiling agree on how large a step is."""

import pytest
from support import write_hub

import vyrec
from vyrec.driver import compiler
from vyrec.driver.loading.fitting import for_artifact
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of
from vyrec.tools import roofline
from vyrec.tools.plan.planning import plan_for


@pytest.fixture
def folder(tmp_path):
    return write_hub(tmp_path, "granitemoe", num_hidden_layers=1, max_position_embeddings=8192)


def opened(folder, target):
    return open_source(folder, Options.checked(target=target), download=False)


def test_a_model_gets_large_steps_from_one_compile_as_planned(folder, monkeypatch):
    compiles, compile_source = [], compiler.compile_source
    monkeypatch.setenv("VYREC_CACHE", str(folder / "cache"))
    monkeypatch.setattr(compiler, "compile_source", lambda *given: compiles.append(given) or compile_source(*given))
    monkeypatch.setattr(roofline, "measure_peaks", lambda *_: roofline.Peaks(1e9, 1e9))
    with vyrec.load(folder, target="cuda") as model:
        step = step_of(model.manifest)
    assert (step.bounds["tokens"], len(compiles)) == (4096, 1)
    plan = plan_for(*opened(folder, "cuda"))
    assert plan.step_tokens == 4096 and plan.memory.scratch == pytest.approx(step.arena_bytes, rel=0.01)


def test_an_artifact_gets_large_steps_only_from_a_device(folder):
    assert for_artifact(*opened(folder, "cuda")).passes == ("place-experts{batch=4096}",)
    assert for_artifact(*opened(folder, "cuda sm=80")).passes == ()
