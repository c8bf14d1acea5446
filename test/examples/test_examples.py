"""Each example's FileCheck test, and what the pass and the schedule do to logits."""

import runpy
import shutil
import subprocess
import sys

import pytest
from numpy.testing import assert_array_equal
from support import VARIANTS, write_hub
from support.logits import TOKENS, assert_close, reference_logits

import vyrec


@pytest.mark.parametrize("name", ["fewer-experts", "quick-compile", "qwen3-moe"])
def test_filecheck(examples, tmp_path, name):
    run = subprocess.run(["lit", "-v", f"-Dscratch={tmp_path}", examples / name], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def logits(source, **options):
    with vyrec.load(source, **options) as model:
        return model.sequence().feed(TOKENS, all_logits=True)


def test_fewer_experts_equals_a_config_with_fewer(examples, tmp_path):
    assert VARIANTS["granitemoe"]["num_experts_per_tok"] > 1
    found = logits(write_hub(tmp_path / "whole", "granitemoe"), precision="exact", passes=["fewer-experts{top_k=1}"])
    assert_close(found, reference_logits(write_hub(tmp_path / "fewer", "granitemoe", num_experts_per_tok=1)))


def test_measure_finds_a_cost_only_where_experts_are_dropped(examples, tiny, tmp_path, monkeypatch, capsys):
    model = write_hub(tmp_path, "granitemoe", num_experts_per_tok=2)
    shutil.copy(tiny / "tokenizer.json", model)
    monkeypatch.setattr(sys, "argv", ["measure.py", str(model), *["--top-k", "2", "1", "--tokens=16", "--rounds=1"]])
    runpy.run_path(str(examples / "fewer-experts/measure.py"), run_name="__main__")
    same, fewer = (float(row.split("|")[2]) for row in capsys.readouterr().out.splitlines()[-2:])
    assert same == 0 < fewer


def test_quick_compile_keeps_every_bit(examples, tiny):
    assert_array_equal(logits(tiny, plugins=["quick-compile"]), logits(tiny))
