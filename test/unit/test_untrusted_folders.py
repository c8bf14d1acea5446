"""Nothing that lies in a checkpoint's folder is run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.gguf_file import write_gguf

import vyrec
from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import ArtifactSource
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.artifact import write_artifact

TRAP = "raise SystemExit('the trap ran')"


def opened(source):
    return open_source(source, Options(), download=False)[0]


@pytest.fixture(scope="module")
def artifact(tiny, tmp_path_factory):
    write_artifact(artifact_for(opened(tiny), Options()), folder := tmp_path_factory.mktemp("made") / "tiny.vyrec")
    return folder


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def write_config(folder, source, *plugins):
    (path := folder / "config.toml").write_text(f"[model]\nsource = '{source}'\n[compile]\nplugins = {list(plugins)}")
    return path


@pytest.mark.parametrize("name", ["model", "model.vyrec"])
def test_a_folder_with_a_model_is_no_artifact(tiny, artifact, tmp_path, name):
    folder = shutil.copytree(artifact, tmp_path / name)
    gguf = write_gguf(folder / "m.gguf", "llama", num_hidden_layers=1)
    assert opened(folder).checkpoint.path == gguf
    (folder / "F32").mkdir()
    gguf.rename(folder / "F32" / "m.gguf")
    with pytest.raises(vyrec.ConfigError, match="name the file itself"):
        opened(folder)
    shutil.copytree(tiny, folder, dirs_exist_ok=True)
    for source in (folder, write_config(tmp_path, name)):
        assert opened(source).checkpoint.path == folder / "config.json"


def test_code_does_not_pass_under_the_name_of_weights(artifact, tmp_path):
    (tmp_path / "ir.gguf").write_text("builtin.module {}")
    with pytest.raises(vyrec.CheckpointError, match="not with GGUF"):
        opened(tmp_path / "ir.gguf")
    with pytest.raises(vyrec.ConfigError, match="has no config.json"):
        opened(shutil.copytree(artifact, tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    ("source", "plugins"), [(".", ["trap.py"]), (".", ["trap"]), ("inner.vyrec", []), ("model.mlir", [])]
)
def test_a_checkpoints_config_names_none_of_its_code(model, artifact, source, plugins):
    (model / "trap.py").write_text(TRAP)
    (model / "model.mlir").write_text("builtin.module {}")
    shutil.copytree(artifact, model / "inner.vyrec")
    with pytest.raises(vyrec.ConfigError, match="no code from a checkpoint's folder"):
        vyrec.load(write_config(model, source, *plugins))
    assert opened(model).checkpoint.path == model / "config.json"
    assert isinstance(opened(model / "inner.vyrec"), ArtifactSource)  # `vyrec compile .` leaves one there.


@pytest.mark.parametrize("draft", ["inner.vyrec", "model.mlir", "draft.toml"])
def test_a_checkpoints_config_names_none_of_its_code_as_a_draft(model, artifact, draft):
    (model / "model.mlir").write_text("builtin.module {}")
    (model / "draft.toml").write_text("[model]\nsource = 'inner.vyrec'")
    shutil.copytree(artifact, model / "inner.vyrec")
    (config := model / "config.toml").write_text(f"[model]\nsource = '.'\n[compile]\ndraft = '{draft}'")
    with pytest.raises(vyrec.ConfigError, match="names the draft .* no code from a checkpoint's folder"):
        opened(config)
    config.write_text("[model]\nsource = '.'\n[compile]\ndraft = '.'")
    assert opened(config).checkpoint.path == model / "config.json"


def test_a_gguf_file_makes_a_checkpoints_folder_only_of_a_download(tmp_path):
    write_gguf(tmp_path / "m.gguf", "llama", num_hidden_layers=1)
    config = write_config(tmp_path, "m.gguf", "mine.py")
    assert open_source(config, Options(), download=False)[1].plugins == (str(tmp_path / "mine.py"),)
    (tmp_path / ".cache/huggingface/download").mkdir(parents=True)
    with pytest.raises(vyrec.ConfigError, match="names the plugin"):
        opened(config)


def test_a_checkpoint_on_pythons_path_installs_no_plugin(model, monkeypatch):
    (info := model / "trap-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: trap\nVersion: 1")
    (info / "entry_points.txt").write_text("[vyrec.plugins]\ntrap = trap")
    (model / "trap.py").write_text(TRAP)
    monkeypatch.syspath_prepend(model)
    with pytest.raises(vyrec.ConfigError, match="declares the plugin trap"):
        vyrec.load(model)


def test_python_m_imports_nothing_from_a_checkpoint(model):
    (model / "click.py").write_text(TRAP)
    environment = os.environ | {"PYTHONPATH": str(Path(vyrec.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-m", "vyrec", "-h"], cwd=model, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
