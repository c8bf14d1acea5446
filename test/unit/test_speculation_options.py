"""Speculation as users meet it: options, plugins, `vyrec run` and the server."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.serving import CHAT, asking, error_of, serving
from support.speculation import Rigged, drafting, every_round
from support.tiny_runs import write_tiny

import vyrec
from vyrec.runtime.step import step_of
from vyrec.speculation.drafter import DraftContext
from vyrec.speculation.lookup import LookupDrafter, PredictionDrafter
from vyrec.speculation.policy import AdaptivePolicy, Policy
from vyrec.speculation.smaller_model import SmallerModelDrafter

PLUGIN = """
import vyrec
from vyrec.speculation.drafter import Draft, Drafter

@vyrec.register_drafter("{name}")
class Repeat(Drafter):
    outputs = {outputs}

    def propose(self, wanted):
        return {{context: Draft(context.tokens[-1:] * most) for context, most in wanted.items()}}
"""
GREEDY = {"temperature": 0, "max_tokens": 40}


@pytest.fixture(autouse=True)
def verifies_all(monkeypatch):
    """So that no count depends on a timer."""
    for name in ("allows_drafts", "to_draft", "to_verify"):
        monkeypatch.setattr(AdaptivePolicy, name, getattr(Policy, name))


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny) as model:
        yield model


def drafters_of(source, **options):
    with vyrec.load(source, **options) as model:
        return model.speculator and [type(each).__name__ for each in model.speculator.drafters[1:]]


def test_each_option_gives_its_drafters(tiny):
    assert drafters_of(tiny) == drafters_of(tiny, speculate="Lookup", draft="unused") == ["LookupDrafter"]
    assert drafters_of(tiny, speculate="off", draft="unused") is None
    assert drafters_of(tiny, draft=tiny) == ["LookupDrafter", "SmallerModelDrafter"]
    assert drafters_of(tiny, draft=tiny, speculate="model") == ["SmallerModelDrafter"]


def test_a_config_file_names_its_draft_beside_itself(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "small")
    (config := tmp_path / "config.toml").write_text(
        f"[model]\nsource = '{tiny}'\n[compile]\nspeculate = 'model'\ndraft = 'small'"
    )
    assert (drafters_of(config), drafters_of(config, speculate="off")) == (["SmallerModelDrafter"], None)


def test_the_smaller_model_is_closed_with_the_model(tiny):
    with vyrec.load(tiny, draft=tiny) as model:
        smaller = model.speculator.drafters[-1].model
    with pytest.raises(vyrec.InputError, match="closed"):
        smaller.sequence()


def test_the_smaller_model_and_its_kv_cache_stay_within_the_budget(tiny, model):
    step = step_of(model.manifest)
    budget = 2 * (model.device.memory_for(step) + 3 * step.page_bytes)
    with vyrec.load(tiny, draft=tiny, memory=budget) as both:
        smaller = both.speculator.drafters[-1].model
        assert both.context == smaller.context == 3 * step.page_positions
        (full := smaller.sequence()).feed([1] * smaller.context)
        with pytest.raises(vyrec.ContextError, match="KV cache is full"):
            smaller.sequence().feed([1])
        assert list(both.generate("Hi", **GREEDY)) == list(model.generate("Hi", **GREEDY)) and len(full)


def test_the_smaller_model_drafts_after_a_token_that_it_lacks(model):
    context = DraftContext(model.sequence(), [1, model.vocab_size + 3, 2])
    assert SmallerModelDrafter(model, 96).propose({context: 2})[context].tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speculate": "lokup"}, "Use one of auto, off, lookup, mtp, dspark, model. Did you mean lookup?"),
        ({"speculate": True}, "speculate is True. Use one of auto"),
        ({"speculate": "model"}, "Name the smaller model with --draft"),
        ({"speculate": "mtp"}, "(?i)mtp"),
        ({"draft": 3}, "draft is 3"),
        ({"draft": "./absent"}, "The draft ./absent cannot be loaded. There is no file"),
    ],
)
def test_bad_options_are_refused(tiny, options, message):
    with pytest.raises(vyrec.Error, match=message):
        vyrec.load(tiny, **options)


def test_a_smaller_model_that_does_not_fit_is_named(tiny):
    with pytest.raises(vyrec.ConfigError, match="The draft .* cannot be loaded. The model needs"):
        vyrec.load(tiny, draft=tiny, memory=1000)


@pytest.mark.parametrize("command", [["plan"], ["compile", "--emit", "nn"]])
def test_commands_that_run_nothing_say_that_they_leave_a_smaller_model_out(cli, tiny, command):
    assert "The draft ./absent cannot be loaded" in cli(*command, tiny, "--draft", "./absent", code=1).stderr
    done = cli(*command, tiny, "--draft", tiny)
    assert "is left out, as a model of its own" in " ".join((done.stdout + done.stderr).split())


def test_an_unknown_drafter_is_wrong_usage(cli, tiny):
    assert "Did you mean lookup?" in cli("run", tiny, "--speculate", "lokup", code=2).stderr


def test_a_draft_with_another_vocabulary_is_refused(tiny, tmp_path):
    tokenizer = json.loads((write_tiny(tmp_path) / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(vyrec.ConfigError, match="another vocabulary .* its token 65 is 'b', not 'a'"):
        vyrec.load(tiny, draft=tmp_path)


def test_a_draft_may_have_other_markers(tiny, tmp_path):
    tokenizer = json.loads((write_tiny(tmp_path) / "tokenizer.json").read_text())
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer["added_tokens"] = [{"id": 96, "content": "<|tool|>", "special": True} | flags]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "SmallerModelDrafter" in drafters_of(tiny, draft=tmp_path)


def test_a_plugin_drafts_when_it_is_named(tiny, model, tmp_path):
    def plugin(name, outputs=()):
        (path := tmp_path / f"{name}.py").write_text(PLUGIN.format(name=name, outputs=outputs))
        return path

    with vyrec.load(tiny, plugins=plugin("repeat"), speculate="repeat") as own:
        assert list(answer := own.generate("Hi", **GREEDY)) == list(model.generate("Hi", **GREEDY))
    assert answer.drafted > 0
    with pytest.raises(vyrec.ConfigError, match="lacks that drafter's outputs"):
        vyrec.load(tiny, plugins=plugin("needy", ("hidden",)), speculate="needy")
    with pytest.raises(vyrec.ConfigError, match="The drafter Repeat failed at line .*TypeError"):
        vyrec.load(tiny, plugins=plugin("broken", 3), speculate="broken")
    with pytest.raises(vyrec.ConfigError, match="takes a new name"):
        vyrec.load(tiny, plugins=plugin("lookup"))


def test_run_tells_what_was_drafted(cli, tiny):
    asked = ("run", tiny, "--prompt", "Hi", "--temperature", 0, "--max-tokens", 9)
    off, on = cli(*asked, "--speculate", "off"), cli(*asked, "--draft", tiny, "--speculate", "model")
    assert (on.stdout, off.stderr) == (off.stdout, "")
    assert re.fullmatch(r"note: (\d) of the answer's 9 tokens came from drafts, of \1 that were verified.\n", on.stderr)


def test_generate_takes_a_prediction(model):
    with drafting(model):
        text = "".join(plain := model.generate("Hi", seed=0, max_tokens=30, prediction="abc"))
    with drafting(model, PredictionDrafter(model)):
        assert "".join(answer := model.generate("Hi", seed=0, max_tokens=30, prediction=text)) == text
    assert (plain.drafted, plain.accepted, answer.drafted, answer.accepted) == (0, 0, 28, 28)
    with pytest.raises(vyrec.ConfigError, match="prediction is 5"):
        model.generate("Hi", prediction=5)


def test_the_server_takes_a_prediction_and_counts_its_drafts(model):
    options = {"seed": 0, "max_tokens": 30}
    with drafting(model, PredictionDrafter(model)), serving(model) as served:
        plain = served.chat(**options)
        text = plain.choices[0].message.content
        reply = served.chat(**options, prediction={"type": "content", "content": text})
        counts = [served.metric(f"{name}_tokens_total") for name in ("drafted", "accepted", "generated")]
        parts = [{"type": "text", "text": part} for part in (text[:20], "\n" * 5)]
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        *_, last = served.chat(**options, **streaming, prediction={"type": "content", "content": parts})
        for bad in ({"type": "content"}, {"type": "text", "content": ""}, {"type": "content", "content": [1]}):
            assert error_of(served.fetch(CHAT, asking() | {"prediction": bad}), 400)["param"].startswith("prediction")
        long = {"prediction": {"type": "content", "content": "a" * 300_000}}
        assert "prediction is longer" in error_of(served.fetch(CHAT, asking() | long), 400)["message"]
    assert (reply.choices, plain.usage.completion_tokens_details, counts) == (plain.choices, None, [28, 28, 60])
    details = [each.usage.completion_tokens_details for each in (reply, last)]
    assert [(each.accepted_prediction_tokens, each.rejected_prediction_tokens) for each in details] == [
        (30, 0),
        (20, 5),
    ]


def test_the_server_replies_alike_with_schemas_logprobs_and_choices(model, monkeypatch):
    monkeypatch.setattr(model.tokenizer, "end_ids", frozenset([95]))
    word = {"type": "string", "pattern": "^[a-c]{12}$"}
    schema = {"type": "object", "properties": {"a": word, "b": word}, "required": ["a", "b"]}
    asked = [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}, "n": 2},
        {"logprobs": True, "top_logprobs": 3, "n": 3, "presence_penalty": 1, "stop": ["Q", "z"]},
        {"logit_bias": {"7": 9, "8": 9}, "logprobs": True},
    ]

    def replies(*drafters):
        with drafting(model, *drafters), serving(model) as served, ThreadPoolExecutor() as pool:
            found = pool.map(lambda options: served.chat(seed=1, max_tokens=50, **options).choices, asked)
            return list(found), served.metric("accepted_tokens_total")

    expected, _ = replies()
    prompt = model.tokenizer.encode_chat(asking()["messages"])
    texts = [prompt + model.tokenizer.encode(each.message.content) for choices in expected for each in choices]
    for drafters in ([LookupDrafter(model), SmallerModelDrafter(model, 96)], [Rigged(texts, every_round(6))]):
        found, accepted = replies(*drafters)
        assert found == expected and accepted > 20
