"""MTP layers and DSpark as compiled programs, and as drafters of the engine."""

import json
import re
from itertools import islice

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.adapters import Lora
from support.draft_logits import assert_roughly_equal, assert_same_logits, block_of, compiled_drafts, reference_drafts
from support.drafter_files import IN_BLOCKS, SMALL, Files, write_small
from support.gguf_file import write_gguf
from support.logits import TOKENS, assert_close
from support.own_drafts import Watched, fresh_draft, own_drafter
from support.rollback import TEXT, counting
from support.speculation import Rigged, check_same, drafting, every_round, request, served

import vyrec
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.driver.sources.own_drafter import with_asked_drafter
from vyrec.engine.alone import run_alone
from vyrec.engine.engine import Engine, SchedulerConfig
from vyrec.runtime.budget import pages_for
from vyrec.runtime.step import step_of

PROMPT = [token % 96 for token in TEXT]
CYCLE = 12


@pytest.fixture(autouse=True)
def no_drafter_fails(caplog):
    yield
    assert [record.message for record in caplog.get_records("call")] == []


@pytest.fixture(scope="module", params=list(SMALL))
def family(request):
    return request.param


@pytest.fixture(scope="module")
def files(family, tmp_path_factory):
    return write_small(tmp_path_factory.mktemp("drafted"), family)


@pytest.fixture(scope="module")
def model(files):
    with vyrec.load(files.target, precision="exact") as model:
        yield model


def watched(model, new_requests, rounds=None, **options):
    """The requests, once all of the real drafter's drafts are known to be those of a fresh run."""
    watchers, real = [], own_drafter(model)

    def new_drafters(texts):
        watchers.append(Watched(real, texts, rounds or every_round(3)))
        return watchers

    requests = check_same(model, new_requests, new_drafters, **options)
    watchers[0].check(model)
    return requests


def test_compiled_draft_logits_are_those_of_the_reference(model, files):
    assert_close(compiled_drafts(model), reference_drafts(files))


@pytest.mark.parametrize("length", [56, 502])
def test_drafts_do_not_depend_on_what_was_accepted_or_on_chunks(model, length):
    """The second prompt comes in small chunks, since the first is being answered."""

    def new_requests():
        return [request(model, PROMPT[-1:], 12, seed=0), request(model, PROMPT[:length], 21, seed=1)]

    watched(model, new_requests, arrivals=[2], prefill_chunk=23)


def test_drafts_do_not_depend_on_the_batch_or_on_idle_rounds(model):
    def new_requests():
        return [request(model, PROMPT[first:][: 3 + first], 80, seed=first) for first in range(10)]

    watched(model, new_requests, [(2, 1)] * 10 + [(0, 0)] * 700, parallel=10)


@pytest.mark.parametrize("shared", [30, 512, 513, 640])
def test_drafts_do_not_depend_on_a_cached_prefix(model, shared):
    """That costs MTP one token of the prefix, unless just that one would end at a state checkpoint."""
    runs = []

    def new_requests():
        prompts = (PROMPT[:650], [*PROMPT[:shared], PROMPT[shared] ^ 1, 5, 6])
        runs.append([request(model, prompt, 3, seed=2) for prompt in prompts])
        return runs[-1]

    watched(model, new_requests, [(2, 0)], arrivals=[20])
    plain, drafted = (second.cached_tokens for _, second in runs)
    assert plain - drafted <= ("mtp" in model.programs) or shared == 512


def test_a_next_turn_keeps_all_of_the_last_and_drafts_as_a_fresh_run(model):
    """The last row of an MTP layer was made with the token that ended the answer, and the turn has another."""
    history = PROMPT[:50]
    with drafting(model):
        served(model, [first := request(model, history, 45, temperature=0)])
    turn = [*first.tokens[:-1], first.tokens[-1] ^ 1, 7]

    def new_requests():
        return [request(model, history, 45, temperature=0), request(model, turn, 4, seed=3)]

    _, second = watched(model, new_requests, [(0, 0)] * 43 + [(2, 0)] * 3, arrivals=[60])
    assert second.cached_tokens == len(turn) - 2


def read(model, sequence, prompt, count):
    """The tokens of an answer that is dropped after so many."""
    (asked := request(model, prompt, 70, seed=1)).lent = sequence
    return prompt + [update.token for update in islice(run_alone(model, asked, None), count)]


@pytest.mark.parametrize("count", [57, 70])
@pytest.mark.parametrize("rounds", [[(7, 7), (20, 3), (7, 0)], [(40, 40)]])
def test_a_prefix_hit_is_as_long_after_drafts(model, count, rounds):
    """On a GPU, a token that is computed again gets other bits."""
    texts, free = [], []
    for drafters in ([], [Rigged(texts, rounds)]):
        with drafting(model, *drafters), model.sequence() as sequence:
            texts.append(read(model, sequence, PROMPT[:30], count))
            free.append([sequence.resumable(length) for length in range(len(sequence) + 1)])
            assert free[-1][-1] == len(sequence)
    with drafting(model, Rigged(texts, rounds)):
        engine = Engine(model, SchedulerConfig(prefix_cache_tokens=999))
        engine.submit([request(model, PROMPT[:30], count, seed=1)])
        while engine.admit():
            engine.step()
    *_, (kept, _) = engine.prefix_cache
    assert free[0] == free[1] == [kept.resumable(length) for length in range(len(kept) + 1)]


def test_an_abandoned_answer_costs_the_next_one_neither_its_drafts_nor_its_prefix(model):
    with drafting(model):
        text = read(model, model.sequence(), PROMPT[:30], 70)
    watcher = Watched(own_drafter(model), [text], [(3, 3)])
    with drafting(model, watcher), model.sequence() as sequence:
        turn = [*read(model, sequence, PROMPT[:30], 7)[:-1], text[36] ^ 1, 5]
        watcher.drafts.clear()
        with counting() as steps:
            read(model, sequence, turn, 3)
    assert steps[0] == 2
    watcher.check(model)


def rig(tensors):
    """The model counts round a cycle, and each drafter can tell how it goes on."""
    step = np.roll(np.eye(CYCLE), 1, 0)

    def corner(name, block, column=0):
        values = np.zeros(tensors[name].shape)
        values[: len(block), column : column + CYCLE] = block
        tensors[name] = values.astype(tensors[name].dtype)

    for name in tensors:
        if re.search(r"(o_proj|out_proj|down_proj|wo_b|w2|e_proj)\.weight", name):
            tensors[name] = np.zeros_like(tensors[name])
        elif re.search(r"embed(_tokens)?\.weight", name):
            corner(name, np.eye(CYCLE)[np.arange(len(tensors[name])) % CYCLE])
        elif re.search(r"head\.weight|h_proj|mtp\.fc", name):  # MTP goes by the state, and ignores the token.
            is_joined = re.search(r"eh_proj|\.fc", name)
            corner(name, step * (100 if "markov" in name else 1), tensors[name].shape[1] // 2 if is_joined else 0)


def test_drafts_are_accepted_in_generate(family, tmp_path):
    files = write_small(tmp_path, family, edit=rig)
    with (
        vyrec.load(files.target, precision="exact", speculate=files.kind) as rigged,
        drafting(rigged, own_drafter(rigged)),
        counting() as calls,
    ):
        list(answer := rigged.generate("!", max_tokens=40, temperature=0))
    assert answer.tokens == [(2 + place) % CYCLE for place in range(40)]
    assert answer.accepted == answer.drafted >= 32 and max(calls) > 5


@pytest.mark.parametrize("family", ["v3"], indirect=True)
def test_a_lent_sequence_is_drafted_for_unless_much_of_it_was_fed_without_the_drafter(model):
    text = model.tokenizer.decode([token % 90 for token in PROMPT[:700]])
    with drafting(model, own_drafter(model)):
        for fed, is_drafted in ((100, True), (600, False)):
            (sequence := model.sequence()).feed(model.tokenizer.encode(text)[:fed])
            list(answer := model.generate(text, sequence=sequence, max_tokens=5, temperature=0))
            assert bool(answer.drafted) == is_drafted


@pytest.mark.parametrize("family", ["v4.1"], indirect=True)
def test_dspark_finds_its_window_after_a_prompt_that_skipped_layers(model):
    """A fork into the skipped stretch computes it again."""
    assert step_of(model.manifest).warm_up > 12
    (sequence := model.sequence()).feed(PROMPT)
    for length in (len(PROMPT), 520, 300):
        found = sequence.fork(length).call("dspark", block_of(7))
        assert (found["drafts"].tolist(), found["confidences"].tolist()) == fresh_draft(model, [*PROMPT[:length], 7], 5)
    assert sequence.resumable(300) < 300 - 32
    with pytest.raises(vyrec.Error, match="shares the step's windows, so it starts after its tokens. Start at 900."):
        sequence.call("dspark", block_of(7), start=899)


@pytest.mark.parametrize("family", ["v4.1"], indirect=True)
def test_dspark_leaves_the_logits_as_they_are(model, files):
    with vyrec.load(files.target, precision="exact", speculate="lookup") as plain:
        assert not plain.programs and not any("mtp" in weight.source for weight in step_of(plain.manifest).weights)
        assert_same_logits(model, plain, PROMPT)


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """The MTP layer lies in a file of its own, which has the embedding and the head too."""
    folder, sizes = tmp_path_factory.mktemp("quantised"), IN_BLOCKS | {"format": "q8_0"}
    target = write_gguf(folder / "plain.gguf", "v3", **SMALL["v3"] | sizes)
    return Files("mtp", target, write_small(folder, "v3", "gguf", **sizes).target)


def test_an_artifact_keeps_a_quantised_drafter_from_another_file(quantised, cli):
    cli("compile", quantised.target, "--draft", quantised.draft, "-o", "drafted.vyrec")
    with vyrec.load("drafted.vyrec") as model, vyrec.load(quantised.target) as plain:
        assert_same_logits(model, plain, TOKENS)
        assert_roughly_equal(compiled_drafts(model), reference_drafts(quantised))
        held, own = ({each.offset: each for each in step_of(m.manifest).weights}.values() for m in (model, plain))
        assert sorted(each.source for each in held if not each.file) == sorted(each.source for each in own)
        assert all(each.source.startswith("blk.1.") for each in held if each.file)
        assert type(own_drafter(model)).__name__ == "MtpDrafter"
        with vyrec.load("drafted.vyrec", speculate="off") as off:
            assert_same_logits(off, plain, TOKENS)
            assert not off.programs and not any(each.file for each in step_of(off.manifest).weights)
            assert step_of(off.manifest).weight_bytes == step_of(plain.manifest).weight_bytes


@pytest.mark.parametrize("family", ["v3"], indirect=True)
def test_a_drafter_shares_the_embedding_and_the_head_that_an_adapter_has_changed(model, files, tmp_path):
    lora = Lora(None, load_file(files.target / "model.safetensors")).adapt(r"^model\.embed_tokens|lm_head")
    with vyrec.load(files.target, precision="exact", lora=lora.write(tmp_path / "lora")) as adapted:
        assert_close(compiled_drafts(adapted), reference_drafts(write_small(tmp_path, "v3", edit=lora.merge)))
        assert step_of(adapted.manifest).weight_bytes == step_of(model.manifest).weight_bytes


@pytest.mark.parametrize("family", ["v3"], indirect=True)
def test_auto_takes_the_drafter_only_if_it_fits(model, files, cli):
    def plan(*options):
        return json.loads(cli("plan", files.target, "--precision", "exact", "--json", *options).stdout)

    step = step_of(model.manifest)
    needed = step.weight_bytes + step.arena_bytes + pages_for(step, 1024) * step.page_bytes
    roomy, tight, off = plan("--memory", 2 * needed), plan("--memory", needed - 4096), plan("--speculate", "off")
    assert roomy["memory"]["weights"] == step.weight_bytes > tight["memory"]["weights"] == off["memory"]["weights"]
    assert "include the model's drafter" in roomy["notes"][0] and "left out, to save memory" in tight["notes"][0]


def test_auto_does_not_pay_for_the_drafter_with_context(tmp_path, cli):
    folder = write_small(tmp_path, "v3", max_position_embeddings=16384).target

    def notes(*options):
        return json.loads(cli("plan", folder, "--precision", "exact", "--json", *options).stdout)["notes"][0]

    source, options = open_source(folder, Options(precision="exact", speculate="mtp"), download=False)
    step = step_of(manifest_for(*with_asked_drafter(source, options, download=False)))
    memory = step.weight_bytes + step.arena_bytes + pages_for(step, 8192) * step.page_bytes
    assert "left out, to save memory" in notes("--memory", memory)
    assert "include the model's drafter" in notes("--memory", memory, "--context", 8000)


def test_a_model_runs_without_a_damaged_drafter(tmp_path, capfd):
    def spoil(tensors):
        tensors["model.layers.1.eh_proj.weight"] = tensors["model.layers.1.eh_proj.weight"].astype(np.int16)

    folder = write_small(tmp_path, "v3", edit=spoil).target
    with vyrec.load(folder, precision="exact") as model:
        assert not model.programs and model.sequence().feed([1, 2]).shape == (101,)
    assert re.search("drafter is left out.*eh_proj.weight is stored as I16", capfd.readouterr().err)
    with pytest.raises(vyrec.Error, match="eh_proj.weight is stored as I16, which vyrec cannot read"):
        vyrec.load(folder, speculate="mtp")
