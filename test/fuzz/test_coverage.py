"""The fuzzer draws all that vyrec's tables list. A new entry fails here until it does."""

import re

from support.fuzzing.builds import TARGETS, Tally, draw_build
from support.fuzzing.graph_cases import GraphCases
from support.fuzzing.models import draw_model
from support.fuzzing.seeds import is_model
from support.small_programs import Graph

from vyrec.driver.options import CONVERSIONS, EXPERT_CACHES, PRECISIONS, SPECULATIONS
from vyrec.formats.catalogue import WEIGHT_FORMATS
from vyrec.formats.kv_cache import DEFAULT_KV_CACHE, KV_CACHES
from vyrec.formats.safetensors.schemes import READERS
from vyrec.kernels import BLOCKS, CONSUMERS, ROWS
from vyrec.models.families import FAMILIES
from vyrec.passes.nn.place_experts import PlaceExperts
from vyrec.targets.cpu import NAMED_CPUS
from vyrec.targets.table import BACKENDS


def test_models_have_every_family_format_and_option():
    models = [draw_model(draw_build(seed, TARGETS)) for seed in filter(is_model, range(5000))]

    def drawn(option, default=None):
        return {model.options.get(option, default) for model in models} - {None}

    assert {model.family for model in models} == set(FAMILIES)
    assert {format for model in models for format in model.formats} >= {*WEIGHT_FORMATS, *READERS}
    assert drawn("target") == {*NAMED_CPUS, *(backend.name for backend in BACKENDS if backend.has_devices)}
    assert drawn("kv_cache", DEFAULT_KV_CACHE) == set(KV_CACHES)
    assert drawn("speculate") == set(SPECULATIONS)
    assert drawn("weights") == set(CONVERSIONS)
    assert drawn("expert_cache") == set(EXPERT_CACHES)
    assert drawn("precision") == set(PRECISIONS)
    placed = {name for model in models for name in re.findall(r"(\w+)=", model.options["passes"][0])}
    assert placed == set(PlaceExperts.__annotations__) - {"cpu"}
    assert {model.has_lora for model in models} == {model.build.draws_schedules for model in models} == {True, False}


def test_graphs_have_every_op_that_fuses():
    kinds = set()
    for seed in range(60):
        GraphCases(draw_build(seed, TARGETS), Tally()).fill(graph := Graph("p"))
        kinds.update(map(type, graph.block.ops))
    assert kinds >= {*BLOCKS, *ROWS, *CONSUMERS}
