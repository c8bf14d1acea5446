"""Routing counts: recording and reading them, and the experts that a GPU keeps by them."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import write_hub
from support.drafter_files import write_small
from support.placing import planned_step
from support.tiny_runs import VOCAB
from unit.test_gpu_memory import GIB, SMALL_STACKS, TARGET, WIDE, gpu

import vyrec
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.fitting import fitted
from vyrec.driver.loading.own_drafter import fits_on
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import Needs
from vyrec.driver.placement.hot_experts import Layer, hot_experts
from vyrec.driver.placement.moe_layers import expert_bytes
from vyrec.driver.placement.routing_counts import read_counts, write_counts
from vyrec.driver.sources.opening import open_source
from vyrec.driver.sources.own_drafter import with_asked_drafter
from vyrec.runtime import machine
from vyrec.runtime.step import step_of

LAYERS = dict.fromkeys((1, 2, 3), Layer(experts=4, size=4 * GIB, read=GIB))


def test_skewed_layers_all_keep_their_busiest_experts():
    counts = {1: [1, 90, 2, 7], 2: [80, 3, 3, 9], 3: [0, 0, 5, 50]}
    assert hot_experts(LAYERS, counts, 9 * GIB, 1) == ((1, 2, 3), (1, 0, 3))
    assert hot_experts(LAYERS, counts, 9 * GIB + 1, 1) == ((1, 2, 3), ())


def test_even_routing_keeps_whole_layers():
    assert hot_experts(LAYERS, dict.fromkeys(LAYERS, [5] * 4), 4 * GIB, 1) == ((3,), ())


def test_layers_that_no_allocation_holds_keep_what_one_does():
    counts = dict.fromkeys(LAYERS, [1, 9, 9, 1])
    assert hot_experts(LAYERS, counts, GIB, 0.5, oversized=set(LAYERS)) == ((1, 2, 3), (1, 2) * 3)


@pytest.mark.parametrize("host", [512, 11.5], ids=["ample", "would-map"])
def test_a_budget_and_counts_place_single_experts(tmp_path, monkeypatch, host):
    monkeypatch.setattr(machine, "available_memory", lambda: int(host * GIB))
    (tmp_path / "config.json").write_text(json.dumps(WIDE | SMALL_STACKS))
    write_counts(file := tmp_path / "counts", {layer: [expert**3 for expert in range(64)] for layer in range(4)})
    source, options = open_source(
        tmp_path, Options.checked(target=TARGET, context=4096, routing_counts=file), download=False
    )
    found = fitted(source, options, manifest_for(source, replace(options, context=None)), device := gpu(4.3))
    step = step_of(manifest_for(source, found))
    kept = {weight.picks for weight in step.weights if weight.is_held and weight.picks}
    assert kept in [{tuple(range(64 - hot, 64))} for hot in range(12, 20)] if host == 512 else not kept
    assert device.memory_for(step) < 4.3 * GIB


def test_hot_experts_and_slices_together_cost_what_their_stack_does(tmp_path):
    def prefill(*passes):
        step = planned_step(source, target=TARGET, passes=passes, disable_passes="hoist-take-rows")
        costs = [each.cost for each in step.dispatches if each.operations]
        return sum(cost.row_operations for cost in costs), sum(cost.weight_bytes(2) for cost in costs)

    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1, num_local_experts=8, intermediate_size=256)
    sliced = prefill("place-experts{host=0 stream_from=16 hot=1,4}", "slice-experts{most_bytes=1 most_slices=3}")
    assert sliced == pytest.approx(prefill(), rel=0.01)


@pytest.mark.parametrize(("cache", "fits"), [(None, True), ("fixed", False), ("adaptive", True)])
def test_a_drafter_comes_along_unless_it_moves_fixed_experts(tmp_path, cache, fits):
    """Its own experts go to the CPU too. With counts, it leaves the model fewer hot ones."""
    folder = write_small(tmp_path, "v3", num_hidden_layers=1, moe_intermediate_size=512).target
    write_counts(counts := tmp_path / "counts", {0: [expert**4 for expert in range(12)]})
    options = Options.checked(target=TARGET, context=64, routing_counts=cache and counts, expert_cache=cache)
    source, options = with_asked_drafter(*open_source(folder, options, download=False), download=False)
    step = step_of(whole := manifest_for(source, replace(options, context=None)))
    device = gpu((Needs(step, 64, True).whole(512) - 1.6 * expert_bytes(step)[0]) / GIB)
    assert fits_on(device, source, options, whole) == fits


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no such file"),
        ("{", "is not valid JSON.*vyrec routing"),
        ("[" * 100_000, "is not valid JSON"),
        (" " * 5_000_000, "too many for counts"),
        ("[1, 2]", 'has no object "routing_counts"'),
        ("{}", 'has no object "routing_counts"'),
        ({"0": [1, 2]}, "has no counts for layer 1"),
        ({"1": [1, 2, 3]}, "has 3 counts for layer 1, which has 2 experts"),
        ({"1": [1, -2]}, "must be integers from 0 up"),
        ({"1": [1, 0.5]}, "must be integers from 0 up"),
        ({"1": [1, 2], "7": [1, 2]}, "for layer '7', which has no routed experts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_counts_must_suit_the_model(tmp_path, content, message):
    if content:
        (tmp_path / "c.json").write_text(
            content if isinstance(content, str) else json.dumps({"routing_counts": content})
        )
    with pytest.raises(vyrec.ConfigError, match=f"c.json.*{message}"):
        read_counts(str(tmp_path / "c.json"), {1: 2})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_counts_may_be_saved_on_windows(tmp_path, encoding):
    write_counts(file := tmp_path / "c.json", counts := {1: [3, 4], 2: [0, 9]})
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert read_counts(str(file), {1: 2, 2: 2}) == counts


def test_the_command_counts_every_token_in_every_layer(cli, tiny, tmp_path):
    source = write_hub(tmp_path / "moe", "granitemoe", vocab_size=VOCAB)
    shutil.copy(tiny / "tokenizer.json", source)
    (text := tmp_path / "text").write_text(words := "the quick brown fox\n" * 3, "utf-8-sig", newline="\r\n")
    Path("m.toml").write_text(f'[model]\nsource = "{source}"\n[compile]\nrouting_counts = "counts.json"')
    assert "wrote counts.json" in cli("routing", "m.toml", "--file", text, "-o", "counts.json").stdout
    with vyrec.load(source, passes="output-routing", disable_passes="hoist-take-rows") as model:
        chosen = model.sequence().feed(model.tokenizer.encode_prompt(words), outputs=model.outputs)
    experts = json.loads((source / "config.json").read_text())["num_local_experts"]
    expected = {n: np.bincount(chosen[f"layers.{n}.moe"].ravel(), minlength=experts).tolist() for n in (0, 1)}
    assert read_counts("counts.json", dict.fromkeys(expected, experts)) == expected
    assert "holds no counts" in cli("routing", source, "--file", text, "-o", source / "config.json", code=1).stderr
    assert "has no text" in cli("routing", source, "--file", os.devnull, "-o", "counts.json", code=1).stderr
