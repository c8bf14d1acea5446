"""Each example's FileCheck test, and what the pass and the schedule do to logits."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file
from support import write_hub
from support.logits import TOKENS, assert_close, reference_logits

import vyrec


def test_filecheck(examples, tmp_path):
    plugins = [file.parent for file in examples.glob("*/pyproject.toml")]
    run = subprocess.run(["lit", "-v", f"-Dscratch={tmp_path}", *plugins], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert all(f"PASS: vyrec-examples :: {plugin.name}/" in run.stdout for plugin in plugins)


def logits(source, **options):
    with vyrec.load(source, **options) as model:
        return model.sequence().feed(TOKENS, all_logits=True)


def test_fewer_experts_equals_a_config_with_fewer_and_has_a_cost(examples, tiny, tmp_path, monkeypatch, capsys):
    whole, fewer = (
        write_hub(tmp_path / str(top_k), "granitemoe", num_hidden_layers=1, num_experts_per_tok=top_k)
        for top_k in (3, 1)
    )
    assert_close(logits(whole, weights="f32", passes=["fewer-experts{top_k=1}"]), reference_logits(fewer), 1e-2)

    shutil.copy(tiny / "tokenizer.json", whole)
    monkeypatch.setattr(sys, "argv", ["", str(whole), "--top-k=1", "--weights=f32", "--tokens=16", "--rounds=1"])
    runpy.run_path(str(examples / "fewer-experts/measure.py"), run_name="__main__")
    assert float(capsys.readouterr().out.splitlines()[-1].split("|")[2]) > 0


def test_a_token_needs_an_expert(examples, tiny):
    with pytest.raises(vyrec.ConfigError, match="top_k is 0"):
        vyrec.load(tiny, passes=["fewer-experts{top_k=0}"])


def test_quick_compile_keeps_every_bit(examples, tiny):
    assert_array_equal(logits(tiny, plugins=["quick-compile"]), logits(tiny))


def test_hidden_states_are_what_the_head_reads_and_what_a_layer_gives(examples, tiny):
    tensors, expected = load_file(tiny / "model.safetensors"), reference_logits(tiny)
    found = []
    for spelling in ("hidden-states", "hidden-states{layer=0}"):
        with vyrec.load(tiny, precision="exact", passes=[spelling]) as model:
            found.append(model.sequence().feed(TOKENS, all_logits=True, outputs=["logits", "hidden"]))
        assert_close(found[-1]["logits"], expected)
    normed, stream = (outputs["hidden"] for outputs in found)
    assert_close(normed @ tensors["lm_head.weight"].T, expected)
    assert_close(stream / np.sqrt((stream**2).mean(1, keepdims=True) + 1e-5) * tensors["model.norm.weight"], normed)


def test_a_soft_cap_costs_no_dispatch(examples, tiny, cli):
    command = "compile", tiny, "--weights", "q8_0", "--emit", "exec"
    assert len({cli(*command, *more).stdout.count("exec.dispatch") for more in ((), ("--pass", "soft-cap"))}) == 1
    with vyrec.load(tiny, weights="q8_0") as plain, vyrec.load(tiny, weights="q8_0", passes=["soft-cap{cap=2}"]) as own:
        expected, found = (model.sequence().feed(TOKENS, all_logits=True) for model in (plain, own))
    assert np.abs(expected).max() > 2
    assert_close(found, 2 * np.tanh(expected / 2), 1e-6)


@pytest.mark.parametrize(("name", "target"), [("soft-cap", "cpu"), ("geglu", "cpu"), ("geglu", "vulkan")])
def test_examples_pass_the_check(examples, tiny, cli, name, target):
    assert name in cli("check", tiny, "--weights", "q8_0", "--pass", name, "--target", target).stdout
