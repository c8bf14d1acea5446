"""Whatever a checkpoint of any family, a drafter or an adapter states, it gives a model or a vyrec.Error."""

import json
from dataclasses import replace
from functools import partial
from random import Random

import pytest
from support import VARIANTS, write_gguf, write_hub
from support.adapters import Lora
from support.drafter_files import SMALL, write_drafted
from support.fuzzing.families import ALIASES, MEMBERS, write_family
from support.fuzzing.storage import store
from support.gguf_shards import split_gguf
from support.mutations import (
    CASES,
    is_refused,
    mutated_bytes,
    mutated_json,
    mutated_safetensors,
    mutated_value,
    survives,
)

from vyrec.driver.compiler import build_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.formats.safetensors.schemes import READERS
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model

pytestmark = pytest.mark.filterwarnings("error")

ONE_LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
IN_GROUPS = ONE_LAYER | {"hidden_size": 128, "moe_intermediate_size": 128}
HEADER_VALUES = bool | int | float | str | list


def built(checkpoint, kind=None, draft=None):
    for program in build_model(checkpoint, kind, draft).programs:
        program.verify()


def with_other_keys(checkpoint, seed):
    """A GGUF header has no null, no object and no integer beyond 64 bits."""
    rng = Random(seed)
    while True:
        keys = mutated_value(rng, dict(checkpoint.metadata))
        flat = [item for value in keys.values() for item in (value if isinstance(value, list) else [value])]
        if checkpoint.kind == "hub" or all(isinstance(each, HEADER_VALUES) and each != 10**400 for each in flat):
            return replace(checkpoint, metadata=keys)


def survives_other_keys(checkpoint, build, cases):
    build(checkpoint)
    assert sum(is_refused(partial(build, with_other_keys(checkpoint, seed)), seed) for seed in range(cases))


@pytest.mark.parametrize("family", [family for family in MEMBERS if family[1] not in ALIASES], ids="-".join)
def test_the_keys_of_a_family(tmp_path, family):
    path = write_family(tmp_path / "model", family, MEMBERS[family][-1], {}, "off", Random(0)).target
    survives_other_keys(open_checkpoint(path), built, CASES // 5)


@pytest.mark.parametrize("container", ["hub", "gguf"])
@pytest.mark.parametrize("family", SMALL)
def test_the_keys_of_a_drafter(tmp_path, family, container):
    kind, *paths = write_drafted(tmp_path, family, container, **SMALL[family])
    target, draft = (path and open_checkpoint(path) for path in paths)
    build = partial(built, target, kind) if draft else partial(built, kind=kind)
    survives_other_keys(draft or target, build, CASES // 5)


@pytest.fixture(params=READERS)
def quantised(request, tmp_path):
    plain = write_hub(tmp_path / "f32", "v3", **IN_GROUPS)
    return store(plain, tmp_path, [request.param], 0, Random(1))[0]


def test_a_quantization_config(quantised):
    def mutate(rng, data):
        config = json.loads(data)
        return json.dumps(config | {"quantization_config": mutated_value(rng, config["quantization_config"])}).encode()

    survives(quantised, quantised / "config.json", mutate)


def with_other_tensor(rng, data):
    """Of another shape or type, but as many bytes, so that the header itself is sound."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    tensor = rng.choice([each for each in header.values() if "shape" in each])
    shape, size = tensor["shape"], tensor["data_offsets"][1] - tensor["data_offsets"][0]
    types = [("U8", 1), ("F8_E4M3", 1), ("F16", 2), ("I32", 4), ("F32", 4), ("I64", 8)]
    if rng.random() < 0.5:
        tensor["shape"] = rng.choice([shape[::-1], [1, *shape], [*shape, 1]])
    else:
        tensor["dtype"], width = rng.choice([each for each in types if size % each[1] == 0])
        rows = shape[0] if shape and size // width % shape[0] == 0 else 1
        tensor["shape"] = rng.choice([[size // width], [rows, size // width // rows]])
    return len(text := json.dumps(header).encode()).to_bytes(8, "little") + text + data[end:]


def test_the_tensors_of_a_quantised_checkpoint(quantised):
    survives(quantised, quantised / "model.safetensors", with_other_tensor)


@pytest.mark.parametrize("number", [0, 1])
def test_the_header_of_a_shard(tmp_path, number):
    shards = split_gguf(write_gguf(tmp_path / "whole.gguf", "llama"), tmp_path / "shards/m.gguf", tensors_each=11)
    survives(shards[0], shards[number], lambda rng, data: mutated_bytes(rng, data, min(len(data), 800)))


@pytest.mark.parametrize(
    ("file", "mutate"),
    [
        ("adapter_config.json", mutated_json),
        ("adapter_model.safetensors", mutated_safetensors),
        ("adapter_model.safetensors", with_other_tensor),
    ],
)
def test_an_adapter(tmp_path, file, mutate):
    settings = {"use_dora": True, "use_rslora": False, "bias": "none", "modules_to_save": ["lm_head"]}
    settings |= {
        "rank_pattern": {"o_proj": 3},
        "alpha_pattern": {"^model.*o_proj": 5},
        "target_modules": ["o_proj", "up_proj"],
    }
    lora = Lora(VARIANTS["v3"] | ONE_LAYER, **settings).adapt("o_proj|up_proj").replace("lm_head")
    options = Options(lora=str(folder := lora.write(tmp_path / "lora")))

    def merge(base):
        source, opened = open_source(base, options, download=False)
        (toolchain := Toolchain(opened)).lower(build_module(source, toolchain), "nn")

    survives(write_hub(tmp_path / "base", "v3", **ONE_LAYER), folder / file, mutate, merge)
