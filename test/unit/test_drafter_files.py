"""Which drafter a checkpoint gives, or why it gives none. Nothing here is compiled."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import write_hub
from support.draft_logits import reference_drafts
from support.drafter_files import write_drafted, write_small
from support.logits import assert_close
from support.mock_hub import serving
from support.scaled import quantised, save

from vyrec.dialects import nn
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.driver.sources.own_drafter import with_asked_drafter
from vyrec.errors import Error
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model


def build(files):
    return build_model(open_checkpoint(files.target), files.kind, files.draft and open_checkpoint(files.draft))


def asked(source, **options):
    return with_asked_drafter(*open_source(source, Options.checked(**options), download=True), download=True)


@pytest.mark.parametrize(("family", "target", "draft"), [("qwen-dense", "hub", "gguf"), ("v4.1", "gguf", "hub")])
def test_a_drafter_may_come_in_another_container_than_its_model(tmp_path, family, target, draft):
    own, other = (write_small(tmp_path / container, family, container) for container in (target, draft))
    assert_close(reference_drafts(own._replace(draft=other.draft or other.target)), reference_drafts(own), 1e-5)


def test_a_folder_may_hold_the_mtp_layer_alone_as_its_first(tmp_path):
    def alone(tensors):
        layer = {name.replace("layers.1.", "layers.0."): tensors[name] for name in tensors if "layers.1." in name}
        tensors.clear()
        tensors |= layer

    whole = write_small(tmp_path / "whole", "v3")
    apart = whole._replace(draft=write_small(tmp_path / "apart", "v3", edit=alone).target)
    np.testing.assert_array_equal(reference_drafts(apart), reference_drafts(whole))


def test_a_drafter_in_fp8_has_its_scales(tmp_path):
    scheme = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [32, 32]}}
    stored, meant = (write_small(tmp_path / name, "v4", **scheme) for name in ("stored", "meant"))
    tensors = load_file(stored.target / "model.safetensors")
    codes, scales, values = quantised(np.random.default_rng(0), tensors["mtp.0.h_proj.weight"], (32, 32), "f8_e8m0")
    save(stored.target / "model.safetensors", tensors | {"mtp.0.h_proj.weight": codes, "mtp.0.h_proj.scale": scales})
    save(meant.target / "model.safetensors", tensors | {"mtp.0.h_proj.weight": np.float32(values)})
    assert_close(reference_drafts(stored), reference_drafts(meant), 1e-6)


def test_the_tensors_decide_and_not_the_config(tmp_path):
    """V4-Flash-0731 still claims an MTP layer."""
    dspark = write_drafted(tmp_path / "0731", "v4-dspark").target
    assert asked(dspark)[0].drafter.kind == "dspark"
    assert asked(write_small(tmp_path / "unclaimed", "v3", num_nextn_predict_layers=0).target)[0].drafter.kind == "mtp"
    assert asked(write_hub(tmp_path / "dropped", "v3", num_nextn_predict_layers=1))[0].drafter is None
    assert [asked(dspark, speculate=name)[0].drafter for name in ("off", "lookup")] == [None, None]


def test_a_smaller_model_with_an_mtp_layer_is_still_a_smaller_model(tmp_path):
    model, smaller = (write_small(tmp_path / str(width), "v3", hidden_size=width).target for width in (42, 21))
    (config := tmp_path / "smaller.toml").write_text(f'[model]\nsource = "{smaller}"')
    for draft in (smaller, config):
        source, options = asked(model, draft=draft)
        assert (source.drafter, options.draft) == (None, str(draft))
    source, options = asked(model, draft=model)
    assert (source.drafter.checkpoint.path, options.draft) == (model / "config.json", None)


@pytest.mark.parametrize(("family", "kind"), [("v3", "mtp"), ("v4", "mtp"), ("v4-dspark", "dspark")])
def test_a_config_without_weights_has_the_drafter_that_is_asked_for(tmp_path, family, kind):
    (tmp_path / "alone.json").write_text((write_drafted(tmp_path, family).target / "config.json").read_text())
    assert asked(tmp_path / "alone.json")[0].drafter is None
    _, drafter = build_model(open_checkpoint(tmp_path / "alone.json"), kind).programs
    assert sum(isinstance(op, nn.MoeOp) for op in drafter.walk()) == (3 if kind == "dspark" else 1)


def without(name):
    return {"edit": lambda tensors: tensors.pop(name)}


@pytest.mark.parametrize(
    ("family", "container", "changes", "kind", "message"),
    [
        ("v3", "hub", {}, "dspark", "config.json: this checkpoint has no DSpark drafter. Use --speculate mtp."),
        ("v4.1", "gguf", {}, "mtp", "dspark.gguf: this checkpoint has no MTP layer. Use --speculate dspark."),
        ("v3", "hub", without("model.layers.1.hnorm.weight"), "mtp", "needs model.layers.1.hnorm.weight, which is not"),
        ("v4", "gguf", without("blk.1.attn_kv.weight"), "mtp", "mtp-model.gguf: the model needs blk.1.attn_kv.weight"),
        ("v4.1", "hub", {"dspark_block_size": 0}, "dspark", "text_config.dspark_block_size is 0, but it should be"),
        ("v4.1", "hub", {"dspark_noise_token_id": 101}, "dspark", "noise token 101, but the model has 101 tokens"),
        ("v4.1", "hub", {"dspark_num_experts_per_tok": 5}, "dspark", "cannot use 5 of 4 experts"),
        ("v4.1", "gguf", {"dspark_target_layer_ids": [4]}, "dspark", "the input of layer 4, but the model has 3"),
        ("v4.1", "gguf", {"dspark_noise_token_id": None}, "dspark", ": tokenizer.ggml.mask_token_id is missing"),
    ],
)
def test_a_drafter_that_cannot_be_built_says_why(tmp_path, family, container, changes, kind, message):
    files = write_small(tmp_path, family, container, **changes)
    with pytest.raises(Error, match=message):
        build(files._replace(kind=kind))
    assert len(build_model(open_checkpoint(files.target)).programs) == 1


def test_a_drafter_of_another_model_is_refused(tmp_path):
    v3, v4 = write_small(tmp_path / "v3", "v3"), write_small(tmp_path / "v4", "v4", "gguf")
    with pytest.raises(
        Error, match="mtp-model.gguf: the drafter reads 3 streams of 42, but the model has states of 42"
    ):
        build(v3._replace(draft=v4.draft))
    with pytest.raises(Error, match="has no MTP layer. Name a file that has one with --draft"):
        build(v4._replace(draft=None))


def shard(folder, destination):
    """The MTP layer gets a shard of its own."""
    tensors = load_file(folder / "model.safetensors")
    homes = {name: f"model-{1 + ('layers.1.' in name)}-of-2.safetensors" for name in tensors}
    for file in set(homes.values()):
        save_file({name: tensors[name] for name in tensors if homes[name] == file}, destination / file)
    (destination / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    (destination / "config.json").write_text((folder / "config.json").read_text())
    return destination / "model-2-of-2.safetensors"


def test_the_drafters_own_shard_is_fetched_only_for_it_and_may_be_damaged(tmp_path):
    with serving(tmp_path / "served", tmp_path / "hub-cache") as hub:
        own = shard(write_small(tmp_path, "v3").target, hub.folder)
        assert asked("owner/model", speculate="lookup")[0].drafter is None and own.name not in hub.sent
        assert asked("owner/model")[0].drafter.kind == "mtp" and own.name in hub.sent
    assert asked(hub.folder)[0].drafter.kind == "mtp"
    own.write_bytes(own.read_bytes()[:100])
    assert asked(hub.folder)[0].drafter is None
