"""Revisions, refreshes and partly filled caches."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file
from support.gguf_file import write_gguf
from support.mock_hub import serving

import vyrec
from vyrec.formats.hub import search as hub_search
from vyrec.formats.hub.names import HubName
from vyrec.formats.sources import open_checkpoint
from vyrec.text.sampling_defaults import read_sampling_defaults

FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
FILES += ["chat_template.jinja", "encoding/encoding.py"]


@pytest.fixture
def hub(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "served")
    (folder / "encoding").mkdir()
    for name in FILES:
        if not (folder / name).exists():
            (folder / name).write_text(json.dumps({"name": name}))
    with serving(folder, tmp_path / "hub-cache") as server:
        yield server


def retrain(hub):
    """Negates the logits in a new commit, and gives the old one."""
    before, tensors = hub.commit, load_file(path := hub.folder / "model.safetensors")
    save_file(tensors | {"lm_head.weight": -tensors["lm_head.weight"]}, path)
    return before


def commit_of(source="owner/model"):
    return open_checkpoint(source).path.parent.name


def logits(source, **options):
    with vyrec.load(source, **options) as model:
        return model.sequence().feed([1, 2, 3])


def go_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.mark.parametrize(
    ("text", "revision", "tag"),
    [
        ("a/b@refs/pr/3", "refs/pr/3", None),
        ("a/b@v1:Q4_0", "v1", "Q4_0"),
        ("a/b:Q4_0@v1", "v1", "Q4_0"),
        ("a/b:x/m@4.gguf", None, "x/m@4.gguf"),
    ],
)
def test_names(text, revision, tag):
    assert HubName.of(text) == HubName("a/b", revision, tag)


@pytest.mark.parametrize("source", ["a/b@", "a/b@../c", "a/b@/c", "a/b@ c"])
def test_a_revision_is_no_path(source):
    with pytest.raises(vyrec.ConfigError, match="revision"):
        open_checkpoint(source)


def test_a_newer_commit_is_fetched_and_then_used_offline(hub, tiny_logits, monkeypatch, capsys):
    assert_array_equal(logits("owner/model"), tiny_logits)
    old = retrain(hub)
    hub.whole.clear()
    assert_array_equal(logits("owner/model"), -tiny_logits)
    assert hub.whole == {"model.safetensors"} and f"name owner/model@{old}" in capsys.readouterr().err
    go_offline(monkeypatch)
    assert (commit_of(), commit_of(f"owner/model@{old}")) == (hub.commit, old)


@pytest.mark.parametrize("status", [None, 500, 401])
@pytest.mark.parametrize("place", ["api", "resolve"])
def test_the_cache_serves_when_the_hub_does_not(hub, place, status, monkeypatch):
    monkeypatch.setattr(hub_search, "CACHED_SECONDS", 60 if status else 0.1)
    commit_of()
    old = retrain(hub)
    hub.stalls, hub.refusals = (None, {place: status}) if status else (place, {})
    assert commit_of() == old


def test_a_part_of_a_newer_commit_does_not_displace_the_model(hub, monkeypatch, tmp_path):
    commit_of()
    old = retrain(hub)
    open_checkpoint("owner/model", weights=False)
    assert (ref := tmp_path / "hub-cache/models--owner--model/refs/main").read_text() == old
    hf_hub_download("owner/model", "config.json")
    assert ref.read_text() == hub.commit
    go_offline(monkeypatch)
    assert commit_of() == old


@pytest.mark.parametrize("name", FILES)
def test_a_missing_file_is_named_offline_and_fetched_online(hub, name, monkeypatch):
    (lost := open_checkpoint("owner/model").path.parent / name).resolve().unlink()
    with monkeypatch.context() as patch, pytest.raises(vyrec.CheckpointError, match=f"incomplete.*lacks {name}"):
        go_offline(patch)
        commit_of()
    commit_of()
    assert lost.read_bytes() == (hub.folder / name).read_bytes()


def test_what_another_program_left_is_completed(hub, monkeypatch):
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        folder = Path(hf_hub_download("owner/model", name)).parent
    with monkeypatch.context() as patch, pytest.raises(vyrec.CheckpointError, match="lacks tokenizer_config.json"):
        go_offline(patch)
        commit_of()
    commit_of(f"owner/model@{hub.commit}")
    assert [name for name in FILES if not (folder / name).exists()] == []


def test_each_way_to_name_a_revision(hub, tiny_logits, cli, monkeypatch):
    hub.branches["refs/pr/1"] = old = retrain(hub)
    Path("config.toml").write_text('[model]\nsource = "owner/model"\n[compile]\nrevision = "refs/pr/1"')
    Path("at.toml").write_text('[model]\nsource = "owner/model@gone"')
    for source, revision in (("owner/model", old), ("config.toml", None), ("at.toml", "refs/pr/1")):
        assert_array_equal(logits(source, revision=revision), tiny_logits)
    assert "no revision gone" in cli("plan", "owner/model", "--revision", "gone", code=1).stderr
    assert "another revision" in cli("plan", "owner/model@a", "--revision", "b", code=1).stderr
    assert "on this machine" in cli("plan", hub.folder, "--revision", "b", code=1).stderr
    go_offline(monkeypatch)
    assert commit_of("owner/model@refs/pr/1") == old
    with pytest.raises(vyrec.CheckpointError, match="HF_HUB_OFFLINE"):  # A branch never stands in for another.
        commit_of()


def test_a_gguf_model_is_refreshed_and_has_revisions(hub):
    write_gguf(hub.folder / "m-F32.gguf", "llama", num_hidden_layers=1)
    hub.branches["v1"] = commit_of("owner/model:F32")
    write_gguf(hub.folder / "m-F32.gguf", "llama", num_hidden_layers=2)
    layers = [open_checkpoint(f"owner/model{at}:F32").metadata["llama.block_count"] for at in ("", "@v1")]
    assert layers == [2, 1]


def test_a_similar_tag_does_not_stand_in_offline(hub, monkeypatch):
    shutil.copy(write_gguf(hub.folder / "m-UD-Q4_0.gguf", "llama", num_hidden_layers=1), hub.folder / "m-Q4_0.gguf")
    commit_of("owner/model:UD-Q4_0")
    go_offline(monkeypatch)
    with pytest.raises(vyrec.CheckpointError, match="lacks m-Q4_0.gguf"):
        commit_of("owner/model:Q4_0")


def test_an_artifact_keeps_to_its_commit(hub, tiny_logits, cli):
    cli("compile", "owner/model")
    assert "model.safetensors" not in hub.whole
    hub.branches["v1"] = old = retrain(hub)
    assert json.loads(Path("model.vyrec/manifest.json").read_text())["checkpoint"] == f"owner/model@{old}"
    commit_of()
    assert_array_equal(logits("model.vyrec"), tiny_logits)
    assert_array_equal(logits("model.vyrec", revision="v1"), tiny_logits)
    with pytest.raises(vyrec.ArtifactError, match=f"compiled from owner/model@{old}"):
        logits("model.vyrec", revision="main")


def test_only_a_local_model_of_that_very_name_comes_first(hub, tiny, cli, tmp_path):
    Path("owner").mkdir()
    assert commit_of() == hub.commit
    Path("owner/model").symlink_to(tiny)
    assert commit_of() == tiny.name
    (tmp_path / "owner").mkdir()
    (config := tmp_path / "config.toml").write_text('[model]\nsource = "owner/model"')
    assert vyrec.load(config).checkpoint.path.parent.name == hub.commit


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("place", ["api", "resolve", "model.safetensors"])
def test_a_refusal_mentions_tokens(hub, status, place):
    hub.refusals = {place: status}
    with pytest.raises(vyrec.CheckpointError, match="gated.*HF_TOKEN"):
        commit_of()


def test_a_mirror_needs_no_ranges_no_lengths_and_no_route_for_trees(hub, tiny_logits, monkeypatch):
    hub.knows_ranges, hub.streams, hub.refusals = False, True, {"/tree/": 404}
    (hub.folder / "tokenizer_config.json").unlink()  # Only a listing tells that it is not lost.
    assert_array_equal(logits("owner/model"), tiny_logits)
    go_offline(monkeypatch)
    assert commit_of() == hub.commit


def test_a_gguf_model_takes_its_repositorys_sampling_defaults(hub, monkeypatch):
    def stated(source="owner/model:F32"):
        return read_sampling_defaults(open_checkpoint(source)).stated

    write_gguf(hub.folder / "m-F32.gguf", "llama", num_hidden_layers=1)
    (hub.folder / "generation_config.json").write_text('{"top_k": 7}')
    hf_hub_download("owner/model", "m-F32.gguf")
    with monkeypatch.context() as patch:
        go_offline(patch)
        assert stated() == {}
    assert stated() == {"top_k": 7} and stated(hub.folder / "m-F32.gguf") == {}
    go_offline(monkeypatch)
    assert stated() == {"top_k": 7}
    own = replace(open_checkpoint("owner/model:F32"), metadata={"general.sampling.temp": 0.5})
    assert read_sampling_defaults(own).stated == {"temperature": 0.5}


def test_weights_that_compiled_code_cannot_take_are_not_fetched(hub, cli):
    text = cli("compile", "owner/model", "--emit", "nn").stdout
    Path("model.mlir").write_text(text.replace("lm_head.weight", "head.weight"))
    with pytest.raises(vyrec.CheckpointError, match="head.weight is not among"):
        logits("model.mlir")
    assert "model.safetensors" not in hub.whole
