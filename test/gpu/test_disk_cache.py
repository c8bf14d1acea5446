"""Pages, windows and recurrent states go to disk and back, with the bits of a prefix that stayed on the device."""

import pytest
from support import gqa_variants, qwen3_5
from support.restarts import TEXT, after_restart, without_restart
from support.tiny_runs import write_tiny

import vyrec
from vyrec.driver.loading.disk_cache import key_of

WRITERS = {
    "pages": lambda folder: folder,
    "window": lambda folder: gqa_variants.write_hub(folder, "mistral", num_hidden_layers=1),
    "state": lambda folder: qwen3_5.write_hub(folder, "dense"),
}
SLOW = [pytest.param(kind, marks=pytest.mark.thorough) for kind in ("window", "state")]


@pytest.mark.parametrize("kind", ["pages", *SLOW])
def test_a_restart_keeps_the_prefix(target, tmp_path, kind):
    source = WRITERS[kind](write_tiny(tmp_path / "model"))
    with vyrec.load(source, target=target, context=256, speculate="off") as model:
        first = after_restart(model, tmp_path / "cache", TEXT[:70]).tokens
        expected = without_restart(model, TEXT[:70], second := first + TEXT[:3])
    with vyrec.load(source, target=target, context=256, speculate="off") as model:
        found = after_restart(model, tmp_path / "cache", second)
        assert (found.restored_tokens, found.updates) == (72, expected.updates)


def test_the_cpu_has_another_key(target, tiny):
    with vyrec.load(tiny, target=target, context=256) as model, vyrec.load(tiny) as cpu:
        assert key_of(model) != key_of(cpu)
