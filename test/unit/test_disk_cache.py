"""After a restart, each kind of cache gives the prefix that memory would have given, with the bits of a cold run."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from support import gqa_variants, write_hub
from support.drafter_files import SMALL, write_small
from support.own_drafts import Watched, own_drafter
from support.restarts import TEXT, after_restart, asking, cold, files_in, parting, scrub, started, without_restart
from support.rollback import WRITERS, counting
from support.speculation import drafting, served
from support.tiny_runs import write_tiny

import vyrec
from vyrec.driver.loading.disk_cache import open_disk_cache
from vyrec.runtime.disk_cache import caches, prefixes
from vyrec.runtime.disk_cache.parts import BLOCK
from vyrec.runtime.step import step_of

LENGTH = 700


@pytest.fixture(autouse=True)
def nothing_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(caches, "PIECE_BYTES", 1)  # Each page is a piece, as a real model's few are.
    yield
    assert [record.message for record in caplog.get_records("call")] == []


def check_like_memory(model, folder, first, second):
    """On a copy of the folder, which a run of `first` has filled. Gives the tokens that were restored."""
    shutil.rmtree(copy := folder.with_name("copy"), ignore_errors=True)
    found = after_restart(model, shutil.copytree(folder, copy), second)
    assert found.updates == cold(model, second)
    assert found.cached_tokens == found.restored_tokens >= without_restart(model, first, second).cached_tokens
    return found.restored_tokens


@pytest.fixture(scope="module", params=WRITERS)
def model(request, tmp_path_factory):
    source = WRITERS[request.param](write_tiny(tmp_path_factory.mktemp("model")))
    with vyrec.load(source, precision="exact", speculate="off") as model:
        yield model


def test_prompts_that_repeat_extend_and_part(model, tmp_path):
    first = after_restart(model, folder := tmp_path / "cache", prompt := TEXT[:LENGTH])
    assert first.cached_tokens == 0
    assert check_like_memory(model, folder, prompt, prompt) >= LENGTH - 32
    assert check_like_memory(model, folder, prompt, first.tokens + TEXT[:40]) == LENGTH + 2
    assert check_like_memory(model, folder, prompt, parting(LENGTH - 5)) >= LENGTH - 32
    for at in (512, 600):
        assert 512 <= check_like_memory(model, folder, prompt, parting(at)) <= at
    assert after_restart(model, folder, parting(13, 60)).cached_tokens == 0


def test_a_restored_prefix_is_extended_parted_from_and_written_again(model, tmp_path):
    after_restart(model, tmp_path, TEXT[:300])
    prompts = [TEXT[:560], parting(550), parting(130), TEXT[:560]]
    with started(model, tmp_path) as disk:
        found = served(model, requests := [asking(model, each) for each in prompts], disk=disk, parallel=1)
    assert found == [cold(model, each) for each in prompts]
    assert requests[0].restored_tokens >= 300 and requests[1].restored_tokens == 0 < requests[1].cached_tokens
    assert (last := after_restart(model, tmp_path, TEXT[:600])).restored_tokens >= 560
    assert last.updates == cold(model, TEXT[:600])


def test_a_system_prompt_is_whole_from_the_third_start_on(model, tmp_path):
    *_, third = (after_restart(model, tmp_path, TEXT[:400] + [token] * 100) for token in (1, 2, 3))
    assert third.restored_tokens == 400 and third.updates == cold(model, TEXT[:400] + [3] * 100)


def test_a_next_turn_writes_only_its_last_block(model, tmp_path):
    def identities():
        return {(path, path.stat().st_ino) for path in files_in(tmp_path)}

    first = after_restart(model, tmp_path, TEXT[: 2 * BLOCK + 40])
    before = identities()
    after_restart(model, tmp_path, first.tokens + TEXT[:40])
    assert (
        len({path.parent for path, _ in identities() - before}) == 1 and len({path.parent for path, _ in before}) == 3
    )


def test_a_short_prefix_is_not_worth_its_recurrent_state(tmp_path, monkeypatch):
    with vyrec.load(WRITERS["qwen3.5"](write_tiny(tmp_path / "model")), precision="exact") as model:
        step = step_of(model.manifest)
        monkeypatch.setattr(prefixes, "STATE_BYTES_A_TOKEN", step.state_pages * step.page_bytes // 100)
        for length in (90, 110):
            after_restart(model, tmp_path / "cache", TEXT[:length])
            assert bool(files_in(tmp_path)) == (length > 100)


def test_quantised_pages_and_windows(tmp_path):
    sizes = {"num_hidden_layers": 1, "head_dim": 64}
    for name, write in (("llama", write_hub), ("mistral", gqa_variants.write_hub)):
        with vyrec.load(write(write_tiny(tmp_path / name), name, **sizes), kv_cache="q8_0") as model:
            after_restart(model, folder := tmp_path / "cache", TEXT[:300])
            assert check_like_memory(model, folder, TEXT[:300], parting(290)) == 290


def test_a_window_of_several_blocks_and_an_older_artifact(tmp_path):
    sizes = {"num_hidden_layers": 1, "sliding_window": 512, "max_position_embeddings": 4096}
    source = gqa_variants.write_hub(write_tiny(tmp_path / "model"), "mistral", **sizes)
    with vyrec.load(source, precision="exact") as model:
        after_restart(model, folder := tmp_path / "cache", prompt := TEXT[:2700])
        assert [check_like_memory(model, folder, prompt, parting(at)) for at in (2650, 1000)] == [2650, 0]
        model.manifest.programs["step"] = step_of(model.manifest).model_copy(update={"window_layouts": ()})
        with pytest.raises(vyrec.ArtifactError, match="Compile it again"):
            open_disk_cache(model, folder, 1)


def test_rows_of_layers_that_a_long_prompt_skipped_are_not_trusted(tmp_path):
    sizes = {"num_hidden_layers": 4, "compress_ratios": [4, 0, 0, 0], "sliding_window": 300}
    source = write_hub(write_tiny(tmp_path / "model"), "v4", **sizes, max_position_embeddings=4096)
    with vyrec.load(source, precision="exact") as model:
        after_restart(model, folder := tmp_path / "cache", prompt := TEXT[:2700])
        found = [check_like_memory(model, folder, prompt, parting(at)) for at in (2690, 2600, 2100)]
        assert found == [2690, 2560, 512]  # The last must fill the windows again, which takes 1,197 tokens.
        again = after_restart(model, folder.with_name("copy"), parting(2100, 50))
        assert again.restored_tokens >= 2100 and again.updates == cold(model, parting(2100, 50))


@pytest.mark.parametrize("family", SMALL)
def test_a_models_own_drafter_drafts_as_in_a_cold_run(family, tmp_path):
    with vyrec.load(write_small(tmp_path, family).target, precision="exact") as model:
        first, real = after_restart(model, tmp_path / "cache", TEXT[:560]), own_drafter(model)
        restored = []
        for prompt in (TEXT[:560], parting(2 * BLOCK + 1), first.tokens[:-1] + [1, 2], parting(2 * BLOCK)):
            # A new one remembers no hidden state of an earlier answer.
            with drafting(model, watched := Watched(type(real)(model), [], [(2, 0)])):
                found = after_restart(model, tmp_path / "cache", prompt, tokens=4)
            watched.check(model)
            assert found.updates == cold(model, prompt, 4)
            restored.append(found.restored_tokens)
        assert min(restored[:-1]) >= 2 * BLOCK  # The last has another token after the state checkpoint.


def test_a_smaller_model_does_not_read_the_prompt_again(tiny, tmp_path):
    def computed():
        with vyrec.load(tiny, draft=tiny, speculate="model") as model, drafting(model, model.speculator.drafters[-1]):
            with counting() as counts:
                found = after_restart(model, tmp_path, TEXT[:300], tokens=9)
            assert found.counts.accepted == found.counts.drafted > 0
        return sum(counts)

    assert computed() > 600 and computed() < 30


def test_rows_come_back_to_slots_between_those_of_a_running_sequence(model, tmp_path):
    after_restart(model, tmp_path, TEXT[:300])
    scrub(model)
    with closing(open_disk_cache(model, tmp_path, 1 << 30)) as disk:
        requests = [asking(model, np.roll(TEXT, 7)[:45].tolist(), 30), asking(model, TEXT[:310], 9)]
        found = served(model, requests, arrivals=[4], disk=disk)
    assert requests[1].restored_tokens >= 300
    assert found == [cold(model, requests[0].completion.prompt, 30), cold(model, TEXT[:310], 9)]
