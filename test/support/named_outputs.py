"""A family with outputs besides the logits and with second programs, and what the reference makes of them."""

import runpy
from unittest.mock import patch

import numpy as np

from support.hub_folder import write_hub
from support.logits import TOKENS, assert_close
from vyrec.dialects import nn
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.reference import Interpreter

FAMILY = """
import vyrec
from vyrec.dialects import nn
from vyrec.models.deepseek import HubDeepSeekV3
from vyrec.models.step import Step

class Tapped(Step):
    def layer(self, h, layer):
        h = super().layer(h, layer)
        if layer == 0:
            self.output("first", self.norm(h, self.weights("final_gain", self.hidden)))
        return h

    def head(self, h):
        return super().head(self.output("last", h))

class Draft(Step):
    '''As an MTP layer: the one after the model's last, on an embedding and a hidden state, under the model's head.'''
    name = "draft"

    def build(self):
        h = self.add(self.embed(), self.input("state", nn.Tensor.of(["tokens", self.hidden])))
        h = self.layer_of_kind(h, len(self.model.stack), self.model.stack[-1])
        normed = self.norm(self.take_rows(h), self.weights("final_gain", self.hidden))
        return self.graph.finish(logits=self.head(normed), hidden=h)

class Early(Step):
    '''The model's own first layer, with its KV cache.'''
    name = "early"

    def build(self):
        return self.graph.finish(first=self.norm(self.layer(self.embed(), 0), self.weights("final_gain", self.hidden)))

@vyrec.register_family("deepseek_v3")
class Family(HubDeepSeekV3):
    step = Tapped
    programs = (Draft, Early)

    @property
    def layers(self):
        return self.num_hidden_layers - 1
"""
NAMES = ["logits", "first", "last"]
STATES = np.random.default_rng(0).normal(size=(len(TOKENS), 42)).astype(np.float32)


def write_family(folder):
    """The checkpoint, whose third layer is the drafter's, and the plugin."""
    (plugin := folder / "family.py").write_text(FAMILY)
    return write_hub(folder / "model", "v3", num_hidden_layers=3, first_k_dense_replace=1), plugin


def interpreted(program, checkpoint, tokens, **inputs):
    """Every output for every token of a new sequence."""
    positions, pages = np.arange(len(tokens)), np.arange(len(tokens) // nn.PAGE + 1)
    inputs |= {"tokens": tokens, "positions": positions, "tables": 0 * positions, "pages": pages, "rows": positions}
    inputs |= {name: nn.PAGE * positions for name in program.inputs.data if name.endswith("_slots")}
    inputs |= {"places": positions} if "places" in program.inputs.data else {}
    return Interpreter(program, checkpoint)(**inputs)


def expected_of(source, plugin):
    """Of the step and of the drafter, on `TOKENS` and `STATES`."""
    checkpoint = open_checkpoint(source)
    with patch("vyrec.models.families.family_of", lambda _: runpy.run_path(str(plugin))["Family"]):
        step, draft, _ = build_model(checkpoint).programs
    return interpreted(step, checkpoint, TOKENS), interpreted(draft, checkpoint, TOKENS, state=STATES)


def check_outputs(model, expected):
    """In a batch, then a few tokens, then one at a time, with some feeds between that want only logits."""
    one, other = model.sequence(), model.sequence()
    found = model.feed({one: TOKENS[:40], other: TOKENS[:3]}, outputs=NAMES)
    for sequence, end in ((one, 40), (other, 3)):
        assert_close(found[sequence]["first"], expected["first"][:end])
        assert_close(found[sequence]["last"], expected["last"][end - 1])
        assert_close(found[sequence]["logits"], expected["logits"][end - 1])
    found = one.feed(TOKENS[40:67], outputs=["last"], all_logits=True)
    assert found.keys() == {"last"}
    assert_close(found["last"], expected["last"][40:67])
    assert_close(one.feed(TOKENS[67:68]), expected["logits"][67])
    assert_close(one.feed(TOKENS[68:69], outputs=["first"])["first"], expected["first"][68:69])
    assert_close(one.feed(TOKENS[69:70]), expected["logits"][69])


def check_second_programs(model, expected, drafts):
    one, other = model.sequence(), model.sequence()
    one.feed(TOKENS[:30])
    inputs = {one: {"tokens": TOKENS[:30], "state": STATES[:30]}, other: {"tokens": TOKENS[:2], "state": STATES[:2]}}
    found = model.call("draft", inputs)
    assert_close(found[one]["hidden"], drafts["hidden"][:30])
    assert_close(found[other]["logits"], drafts["logits"][1])
    # Both go on beyond the sequence's tokens, into a new page. One reads the rows that the step wrote.
    found = one.call("draft", {"tokens": TOKENS[30:], "state": STATES[30:]}, all_logits=True)
    assert_close(found["logits"], drafts["logits"][30:])
    assert_close(one.call("early", {"tokens": TOKENS[30:]})["first"], expected["first"][30:])
    one.call("early", {"tokens": [7, 7]}, start=30)
    assert_close(one.feed(TOKENS[30:]), expected["logits"][-1])
    found = one.call("draft", {"tokens": TOKENS[30:31], "state": STATES[30:31]}, outputs=["logits"])
    assert_close(found["logits"], drafts["logits"][30])
