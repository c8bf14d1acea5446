"""A small step calls its host from inside the persistent kernel."""

import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import qwen3_5, write_hub
from support.changes import before_next_call, truncate
from support.gpus import EMULATOR
from support.logits import TOKENS, assert_close, reference_logits

import vyrec
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.gpu import executable

OPTIONS = {"target": "cuda", "precision": "exact", "context": 64, "disable_passes": "expand-mla"}
PLACED, ILLEGAL_ADDRESS = "place-experts{host=0,1 hot=2,0}", 700


@pytest.fixture(autouse=True)
def steps_count_as_quick(monkeypatch):
    monkeypatch.setattr(executable, "SUBMISSION_SECONDS", 1e6)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hub(tmp_path_factory.mktemp("granite"), "granitemoe")


@pytest.fixture(scope="module")
def model(source):
    with vyrec.load(source, passes=PLACED, **OPTIONS) as model:
        yield model


@pytest.fixture
def runs(monkeypatch):
    """Counts the host's programs that Python starts."""
    counts, run = Counter(), CpuExecutable.run
    monkeypatch.setattr(
        CpuExecutable, "run", lambda self, *given: (counts.update([self.entry.name]), run(self, *given))
    )
    return counts


def decoded(model, pieces=(TOKENS[:3], TOKENS[3:4], TOKENS[4:5])):
    with model.sequence() as sequence:
        return np.concatenate([sequence.feed(piece, all_logits=True) for piece in pieces])


def test_a_step_is_one_launch_and_gives_the_bits_of_several(model, source, calls, runs, monkeypatch):
    assert_close(found := decoded(model), reference_logits(source, TOKENS[:5]))
    assert calls["persistent"] <= 3 < calls["cuEventQuery"] and not runs
    monkeypatch.setattr(executable, "SUBMISSION_SECONDS", 0)
    assert_array_equal(decoded(model), found)
    assert runs == {"experts.0": 2, "experts.1": 2}  # The first step has shown itself too long for one launch.
    monkeypatch.setattr(executable, "SUBMISSION_SECONDS", 1e6)
    decoded(model, [TOKENS[:1]])


def test_an_interrupt_lets_the_kernel_end(model, source, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    before_next_call(monkeypatch, CpuExecutable, "serve", interrupt)
    for call in model._executable._offloading.calls["step"]:
        call.of_role("output")[0].staging.bytes[:] = 0xFF  # The kernel goes on with these, and caches rows of NaN.
    with model.sequence() as sequence:
        with pytest.raises(KeyboardInterrupt):
            sequence.feed(TOKENS[:5])
        assert not model._executable._offloading.mailbox.gave_up
        assert_close(sequence.feed(TOKENS[:2], all_logits=True), reference_logits(source, TOKENS[:2]))


def stop_host_once(model, monkeypatch):
    def stop():
        while not model._executable._offloading.mailbox.gave_up:
            time.sleep(0.05)

    before_next_call(monkeypatch, CpuExecutable, "serve", stop)


def test_a_kernel_gives_up_on_a_stopped_host_and_the_step_runs_again(model, runs, monkeypatch):
    expected = decoded(model)
    stop_host_once(model, monkeypatch)
    assert_array_equal(decoded(model), expected)
    assert runs == {"experts.0": 1, "experts.1": 1}


@pytest.mark.thorough
def test_a_recurrent_state_outlasts_a_step_that_is_given_up(tmp_path, runs, monkeypatch):
    source = qwen3_5.write_hub(tmp_path, "moe", num_hidden_layers=1, layer_types=["linear_attention"])
    with vyrec.load(source, passes="place-experts{host=0}", **OPTIONS) as model, model.sequence() as sequence:
        sequence.feed(TOKENS[:3])
        stop_host_once(model, monkeypatch)
        assert_close([sequence.feed([token]) for token in TOKENS[3:5]], reference_logits(source, TOKENS[:5])[3:])
    assert runs["experts.0"] == 1


@pytest.mark.no_card
def test_a_device_that_is_lost_before_its_call_ends_the_wait(source, pytestconfig):
    with vyrec.load(source, passes=PLACED, **OPTIONS) as model:
        decoded(model)
        pytestconfig.stash[EMULATOR].fault = ILLEGAL_ADDRESS
        with pytest.raises(vyrec.DeviceError, match="was lost"):
            decoded(model)
        assert "was lost" in str(model.failure)


@pytest.mark.thorough
def test_a_file_that_is_lost_during_a_handover_gives_an_error(tmp_path, monkeypatch):
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    with vyrec.load(source, passes="place-experts{host=0 mapped=0}", **OPTIONS) as model:
        decoded(model)
        before_next_call(monkeypatch, CpuExecutable, "serve", lambda: truncate(source / "model.safetensors"))
        with pytest.raises(vyrec.CheckpointError, match="model.safetensors has changed"):
            decoded(model)
