"""config.toml, as people write and save it."""

import os
from dataclasses import asdict
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import vyrec
from vyrec.driver.config_file import read_config_file


def test_the_repositorys_config_holds_the_twelve_defaults():
    sizes = read_config_file(Path(__file__).parents[2] / "config.toml").sizes
    assert sizes == dict(list(asdict(vyrec.Ds4FlashConfig()).items())[:12])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_path_is_relative_to_the_file_however_it_was_saved(tiny, tiny_logits, tmp_path, encoding, newline):
    (config := tmp_path / "mön modèle" / "config.toml").parent.mkdir()
    text = f'# Größe\n[model]\nsource = "{os.path.relpath(tiny, config.parent)}"\n\n[compile]\ncontext = 9'
    config.write_text(text, encoding, newline=newline)
    model = vyrec.load(config)
    assert model.context == 9
    assert_array_equal(model.sequence().feed([1, 2, 3]), tiny_logits)


def test_arguments_win_over_the_file(tiny, tmp_path):
    (config := tmp_path / "config.toml").write_text(f"[model]\nsource = '{tiny}'\n[compile]\ncontext = 9\nthreads = 3")
    model = vyrec.load(config, context=5)
    assert (model.context, model.threads) == (5, 3)


def test_a_hub_id_is_not_a_path(tmp_path):
    (config := tmp_path / "config.toml").write_text("[model]\nsource = 'owner/model-1.5'")
    assert read_config_file(config).source == "owner/model-1.5"


@pytest.mark.parametrize(
    ("content", "blamed"),
    [
        (b"", "is empty"),
        ("[model]".encode("utf-16"), "Save it as UTF-8"),
        (b"[model]\nhidden_dim = ", "not valid TOML"),
        (b'[model]\nsource = "C:\\models"', "single quotes"),
        (b"hidden_dim = 8", "hidden_dim is not expected"),
        (b"[modle]", "modle is not expected"),
        (b"[compile]", "no [model] table"),
        (b"[model]\nhiden_dim = 8", "hiden_dim is not a key"),
        (b"[model]\nhidden_dim = 0", "hidden_dim is 0"),
        (b"[model]\nhidden_dim = '8'", 'hidden_dim is "8"'),
        (b"[model]\nhidden_dim = 2020-01-01", "hidden_dim is"),
        (b"[model]\nmoe_top_k = 300", "num_experts is only 256"),
        (b"[model]\nsource = 3", "source is 3"),
        (b"[model]\nsource = 'config.toml'", "source is 'config.toml'"),
        (b"[model]\nsource = 'gone.gguf'", "relative to the config file"),
        (b"[model]\nsource = '.'\nhidden_dim = 8", "not both"),
        (b"[model]\nsource = '.'\nweights = 'q8_0'", "Move it to [compile]"),
        (b"[model]\n[compile]\ntargets = 'cpu'", "targets is not an option"),
        (b"[model]\n[compile]\ncls = 1", "cls is not an option"),
        (b"[model]\n[compile]\nthreads = 0", "threads is 0"),
    ],
)
def test_each_fault_is_one_line_that_names_the_file(cli, content, blamed):
    Path("config.toml").write_bytes(content)
    result = cli("compile", "config.toml", code=1)
    assert result.stderr.startswith("error: config.toml") and blamed in result.stderr
    assert (result.stderr.count("\n"), result.stdout, os.listdir()) == (1, "", ["config.toml"])
