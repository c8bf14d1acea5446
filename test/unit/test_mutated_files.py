"""Whatever a file holds, reading it gives a result or a vyrec.Error. VYREC_MUTATIONS sets the cases for each file."""

import json
import re

import pytest
from support import write_gguf, write_hub
from support.mutations import VALUES, mutated_bytes, mutated_json, mutated_safetensors, mutated_value, survives
from support.tiny_runs import SIZES

from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.artifact import VERSION_KEY, checksum, code_name, write_artifact

pytestmark = pytest.mark.filterwarnings("error")

TOML_VALUES = [*map(json.dumps, VALUES), "nan", "-inf", "1979-05-27", "07:32:00", "{a.b = 1}", "0x" + "f" * 5000]
OPTIONS = """
[compile]
target = "vulkan lanes=32"
device = 0
precision = "fast"
weights = "q8_0"
context = 64
threads = 2
plugins = []
passes = ["licm"]
disable_passes = "dce"
memory = "6GB"
gpu_memory = 1000
"""


def mutated_toml(rng, data):
    if rng.random() < 0.3:
        return mutated_bytes(rng, data)
    value = rng.choice(list(re.finditer(rb"(?<== ).*", data)))
    return data[: value.start()] + rng.choice(TOML_VALUES).encode() + data[value.end() :]


@pytest.mark.parametrize("model", [SIZES, "[model]\nsource = './tiny'"], ids=["sizes", "source"])
def test_config_toml(tiny, tmp_path, monkeypatch, model):
    monkeypatch.setattr("vyrec.driver.config_file.is_hub_id", lambda _: False)  # No mutation may reach the network.
    (tmp_path / "tiny").symlink_to(tiny)
    (file := tmp_path / "config.toml").write_text(model + OPTIONS)
    survives(file, file, mutated_toml)


@pytest.mark.parametrize("variant", ["llama3", "v3.2", "v4"])
def test_config_json(tmp_path, variant):
    survives(write_hub(tmp_path, variant), tmp_path / "config.json", mutated_json)


def test_safetensors_header(tmp_path):
    survives(write_hub(tmp_path, "v2-lite"), tmp_path / "model.safetensors", mutated_safetensors)


def test_safetensors_index(tmp_path):
    survives(write_hub(tmp_path, "llama", shards=2), tmp_path / "model.safetensors.index.json", mutated_json)


@pytest.mark.parametrize("variant", ["llama", "v4"])
def test_gguf_header(tmp_path, variant):
    file = write_gguf(tmp_path / "model.gguf", variant, format="q8_0")
    end = min(tensor.offset for tensor in open_source(file, Options(), download=False)[0].checkpoint.tensors.values())
    survives(file, file, lambda rng, data: mutated_bytes(rng, data, rng.choice([min(end, 2000), end])))


@pytest.mark.parametrize("signed", [False, True], ids=["damaged", "of-another-writer"])
def test_manifest(tiny, tmp_path, signed):
    artifact = artifact_for(*open_source(tiny, Options(), download=False))
    write_artifact(artifact, tmp_path)

    def with_checksum(rng, data):
        header = json.loads(data)
        version, _ = header.pop(VERSION_KEY), header.pop("checksum")
        digest = checksum(header := mutated_value(rng, header), artifact.code)
        next(tmp_path.glob("*.o")).rename(tmp_path / code_name(digest))
        return json.dumps({VERSION_KEY: version, "checksum": digest, **header}).encode()

    survives(tmp_path, tmp_path / "manifest.json", with_checksum if signed else mutated_json)
