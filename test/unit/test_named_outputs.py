"""Outputs besides the logits, and second programs that share the step's weights and KV cache."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_hub
from support.logits import TOKENS, assert_close
from support.named_outputs import NAMES, STATES, check_outputs, check_second_programs, expected_of, write_family
from support.placing import budget_for

import vyrec
from vyrec.driver.placement.layers import starts_for
from vyrec.driver.placement.residency import Residency
from vyrec.runtime.budget import pages_for
from vyrec.runtime.step import step_of
from vyrec.runtime.weights import StoredWeights

WINDOW_DRAFTER = """
import vyrec
from vyrec.models.deepseek_v4 import HubDeepSeekV4
from vyrec.models.streams_step import StreamsStep

class Draft(StreamsStep):
    name = "draft"

@vyrec.register_family("deepseek_v4")
class Family(HubDeepSeekV4):
    programs = (Draft,)
"""


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("family"))


@pytest.fixture(scope="module")
def expected(family):
    return expected_of(*family)


def load(family):
    return vyrec.load(family[0], plugins=family[1], precision="exact")


@pytest.fixture(scope="module")
def model(family):
    with load(family) as model:
        yield model


def draft(sequence, first, end, **options):
    return sequence.call("draft", {"tokens": TOKENS[first:end], "state": STATES[first:end]}, **options)["logits"]


def test_outputs_and_programs_are_listed(model):
    shapes = {"logits": ("outputs", 101), "first": ("tokens", 42), "last": ("outputs", 42)}
    assert {name: output.shape for name, output in model.outputs.items()} == shapes
    signatures = {name: (list(inputs), list(outputs)) for name, (inputs, outputs) in model.programs.items()}
    assert signatures == {"draft": (["tokens", "state"], ["logits", "hidden"]), "early": (["tokens"], ["first"])}


def test_outputs_match_the_reference(model, expected):
    check_outputs(model, expected[0])


@pytest.mark.parametrize("all_logits", [False, True])
def test_a_batch_of_several_steps_gives_each_sequence_its_rows(model, all_logits):
    prompts = [(TOKENS * 10)[start:end] for start, end in ((0, 500), (1, 30), (2, 700))]
    sequences = {model.sequence(): prompt for prompt in prompts}
    for sequence, found in model.feed(sequences, outputs=NAMES, all_logits=all_logits).items():
        alone, prompt = model.sequence(), sequences[sequence]
        pieces = [alone.feed(prompt[n : n + 100], outputs=NAMES, all_logits=True) for n in range(0, len(prompt), 100)]
        for name in NAMES:
            rows = np.concatenate([piece[name] for piece in pieces])
            assert_array_equal(found[name], rows if all_logits or name == "first" else rows[-1])


def test_only_the_outputs_that_are_wanted_are_computed(model):
    def dispatches_for(*outputs):
        with model.profiling() as ticks:
            model.sequence().feed([1], outputs=outputs)
        return set(np.flatnonzero(ticks))

    logits, last, both = dispatches_for("logits"), dispatches_for("last"), dispatches_for("logits", "first")
    assert last < logits < both and len(logits - last) == len(both - logits) == 1


def test_second_programs_match_the_reference(model, expected):
    check_second_programs(model, *expected)


def test_a_drafters_experts_are_placed_first(family, expected):
    options = {"plugins": family[1], "precision": "exact", "context": 128}
    with vyrec.load(family[0], memory=budget_for(family[0], 1, **options), **options) as placed:
        assert Residency.of(placed.manifest, step_of(placed.manifest)).mapped_layers == [2]
        check_second_programs(placed, *expected)


def test_ranks_are_split_only_among_the_layers_that_the_step_runs(model):
    assert starts_for(step_of(model.manifest), [10**9, 1]) == (1,)


def test_a_weight_is_loaded_once_for_all_programs(family, model, monkeypatch):
    reads, locate = Counter(), StoredWeights.locate
    monkeypatch.setattr(StoredWeights, "locate", lambda self, p: reads.update([p.weight.source]) or locate(self, p))
    with load(family) as again:
        draft(again.sequence(), 0, 1)
    names = ["lm_head", "model.embed_tokens", *(f"model.layers.{layer}.self_attn.o_proj" for layer in range(3))]
    assert len({reads[f"{name}.weight"] for name in names}) == 1 and reads["lm_head.weight"]


def test_the_cache_of_a_second_program_follows_forks_and_truncation(model, expected):
    sequence, drafts = model.sequence(), expected[1]["logits"]
    sequence.feed(TOKENS[:20])
    draft(sequence, 0, 20)
    fork = sequence.fork(15)
    draft(fork, 40, 45, start=10)
    assert_close(draft(sequence, 20, 21), drafts[20])
    sequence.truncate(12)
    assert_close(draft(sequence, 12, 14), drafts[13])
    with pytest.raises(vyrec.InputError, match="from 0 to 14"):
        draft(sequence, 15, 16, start=15)


def test_a_second_program_has_sliding_windows_of_its_own(tmp_path):
    (plugin := tmp_path / "drafter.py").write_text(WINDOW_DRAFTER)
    source = write_hub(tmp_path / "v4", "v4", num_hidden_layers=1, compress_ratios=[0])
    with vyrec.load(source, plugins=plugin) as model:
        sequence = model.sequence()
        logits = sequence.feed(TOKENS, all_logits=True)
        assert_array_equal(sequence.call("draft", {"tokens": TOKENS}, all_logits=True)["logits"], logits)
        assert_array_equal(sequence.fork(60).call("draft", {"tokens": TOKENS[60:]})["logits"], logits[-1])
        with pytest.raises(vyrec.InputError, match="Start at 0"):
            sequence.call("draft", {"tokens": [1]}, start=20)
        with model.sequence() as long:  # Its windows count in the budget, and outlast a long guess.
            long.feed(text := (TOKENS * 14)[:900])
            long.call("draft", {"tokens": text})
            assert model._pages.made <= pages_for(step_of(model.manifest), len(text))
            long.call("draft", {"tokens": TOKENS})
            assert_array_equal(long.call("draft", {"tokens": [5]}, start=900)["logits"], long.feed([5]))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda s: s.feed([1], outputs=["hidden"]), "no output 'hidden'. Use any of logits, first, last"),
        (lambda s: s.feed([1], outputs="first"), "Give a list"),
        (lambda s: s.call("step", {"tokens": [1]}), "Use one of draft, early"),
        (lambda s: s.call("draft", {"tokens": [1]}), "inputs tokens, state, not those named tokens"),
        (lambda s: s.call("draft", {"tokens": [1], "state": STATES}), "71 rows for 1 tokens"),
        (lambda s: s.call("draft", {"tokens": [1], "state": STATES[0]}), r"float32 array of shape \[tokens, 42\]"),
        (lambda s: s.call("early", {"tokens": [101]}), "outside the vocabulary"),
        (lambda s: s.call("early", {"tokens": [1] * 1025}), "the context holds 1,024"),
    ],
)
def test_wrong_requests_are_refused(model, use, message):
    with model.sequence() as sequence, pytest.raises(vyrec.Error, match=message):
        use(sequence)
