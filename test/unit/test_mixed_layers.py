"""A model whose layers are of different kinds."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from support import VARIANTS, write_hub
from support.logits import TOKENS, assert_close, reference_logits
from support.placing import in_pieces
from support.tensors import random_tensors

import vyrec
from vyrec import reference
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.models.decoder import Layer, Mlp
from vyrec.models.families import FAMILIES
from vyrec.models.llama import HubLlama
from vyrec.models.step import Step

MIXED = """
import vyrec
from vyrec.models.decoder import Gqa, Layer, Mlp
from vyrec.models.deepseek import HubDeepSeekV3
from vyrec.models.rope import RopeParameters

@vyrec.register_family("deepseek_v3")
class Mixed(HubDeepSeekV3):
    def decoder(self):
        gqa = Gqa(6, 2, RopeParameters(rope_theta=70.0).rope(10, "halves"), 10**-0.5)
        return self.decoder_of([Layer(self.attention(), self.experts()), Layer(gqa, Mlp(self.intermediate_size))])
"""


def write_mixed(folder, edit=lambda tensors: None):
    """V3's first layer, with experts, and Llama's second."""

    def mix(tensors):
        for name in [name for name in tensors if ".layers.1." in name]:
            del tensors[name]
        tensors |= {name: values for name, values in random_tensors(VARIANTS["llama"], 0).items() if ".1." in name}
        edit(tensors)

    return write_hub(folder, "v3", num_hidden_layers=2, first_k_dense_replace=0, edit=mix)


def silence_first_layer(tensors):
    for name in tensors:
        if ".layers.0." in name and name.endswith(("o_proj.weight", "down_proj.weight")):
            tensors[name] = np.zeros_like(tensors[name])


def test_latent_and_grouped_query_layers_mix(tmp_path, monkeypatch):
    (plugin := tmp_path / "mixed.py").write_text(MIXED)
    with vyrec.load(source := write_mixed(tmp_path / "mixed"), plugins=plugin, precision="exact") as model:
        found = in_pieces(model, TOKENS)
    exec(MIXED, family := {"__name__": "mixed"})
    monkeypatch.setattr("vyrec.models.families.FAMILIES", {**FAMILIES, ("hub", "deepseek_v3"): family["Mixed"]})
    assert_close(found, reference_logits(source))
    # The second layer has its own RoPE, and not that of the first.
    llama = write_hub(tmp_path / "llama", "llama", rope_theta=70.0, edit=silence_first_layer)
    assert_close(reference_logits(write_mixed(tmp_path / "second", silence_first_layer)), reference_logits(llama))


@dataclass(frozen=True)
class Projection:
    method: ClassVar[str] = "project"


class Projecting(Step):
    def project(self, x, weights, kind):
        return self.linear(self.linear(x, weights("value", 20, self.hidden)), weights("output", self.hidden, 20))


def test_a_new_kind_of_layer_is_a_method_of_the_step(tmp_path, monkeypatch):
    """At the first position, attention with one query head for each key head is such a projection."""

    class Family(HubLlama):
        step = Projecting

        def decoder(self):
            return self.decoder_of([Layer(Projection(), Mlp(self.intermediate_size))] * self.layers)

        def skips(self, tensor):
            return True

    checkpoint = open_checkpoint(source := write_hub(tmp_path, "llama", num_attention_heads=2))
    expected = reference_logits(source, [5])
    monkeypatch.setattr("vyrec.models.families.FAMILIES", {("hub", "llama"): Family})
    assert_close(reference.logits(*build_model(checkpoint).programs, checkpoint, [5]), expected)
    Family.step = Step
    with pytest.raises(vyrec.ConfigError, match="Step has no method project"):
        build_model(checkpoint)


def test_a_count_of_layers_follows_changes_and_a_list_refuses_them(tiny):
    decoder = HubLlama.read(open_checkpoint(tiny)).decoder()
    assert replace(decoder, layers=3, mlp_width=7).stack == (Layer(decoder.attention, Mlp(7)),) * 3
    with pytest.raises(vyrec.ConfigError, match="one of the two"):
        _ = replace(decoder, layers=decoder.stack).stack
