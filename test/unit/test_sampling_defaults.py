"""A checkpoint's sampling options are the defaults of `generate` and of the server."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.chat_tokenizers import chat_tokenizer
from support.serving import ScriptedModel, asking

from vyrec.engine import generation
from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.server.bodies import ChatBody, CompletionBody
from vyrec.server.chat_completions import chat_choices
from vyrec.server.completions import completion_choices
from vyrec.text.sampling import Sampler, Sampling
from vyrec.text.sampling_defaults import read_sampling_defaults

STATED = {"do_sample": True, "temperature": 0.6, "top_k": 20, "repetition_penalty": 1.05, "min_p": None}


def model_with(folder, config):
    (folder / "generation_config.json").write_text(json.dumps(config))
    model = ScriptedModel()
    model.says("", chat_tokenizer(folder, "plain"))
    return model


@pytest.fixture
def used(monkeypatch):
    """The options of each sampler that is made."""
    options, start = [], Sampler.__init__
    monkeypatch.setattr(Sampler, "__init__", lambda self, *given: (options.append(given[0]), start(self, *given))[1])
    return options


@pytest.mark.parametrize(
    ("config", "given", "expected"),
    [
        ({}, {}, {}),
        (STATED, {}, {"temperature": 0.6, "top_k": 20, "repetition_penalty": 1.05}),
        (
            STATED,
            {"temperature": 0, "top_k": 0, "top_p": None},
            {"temperature": 0, "top_k": 0, "repetition_penalty": 1.05},
        ),
        ({"do_sample": False, "temperature": 0.6, "top_k": -1}, {}, {"temperature": 0, "top_k": 0}),
        ({"do_sample": False}, {"temperature": 0.5}, {"temperature": 0.5}),
        ({"top_p": 7}, {"top_p": 0.5}, {"top_p": 0.5}),
    ],
)
def test_the_request_wins_over_the_checkpoint_and_that_over_vyrec(tmp_path, used, config, given, expected):
    model = model_with(tmp_path, config)
    generation.generate(model, "a", **given)
    chat_choices(model, ChatBody.parsed(json.dumps(asking() | given).encode()))
    completion_choices(model, CompletionBody.parsed(json.dumps({"prompt": "a"} | given).encode()))
    served = Sampling(**{"temperature": 1, "top_k": 0, "top_p": 1} | expected)
    assert used == [Sampling(**expected), served, served]


def test_a_bad_default_names_its_file(tmp_path):
    with pytest.raises(CheckpointError, match=r"generation_config.json: top_p is 7"):
        generation.generate(model_with(tmp_path, {"top_p": 7}), "a")


def test_a_gguf_file_states_them_in_float32():
    keys = {"temp": float(np.float32(0.6)), "top_p": float(np.float32(0.9)), "top_k": 5, "penalty_repeat": 1.25}
    metadata = {f"general.sampling.{key}": value for key, value in keys.items()}
    defaults = read_sampling_defaults(Checkpoint("gguf", Path("m.gguf"), metadata, {}))
    assert defaults.sampling({}, Sampling()) == Sampling(temperature=0.6, top_p=0.9, top_k=5, repetition_penalty=1.25)
