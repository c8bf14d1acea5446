"""The schedules that kernels state compile, and on a CPU give the default's bits."""

from contextlib import closing
from itertools import product
from random import Random

import pytest
from numpy.testing import assert_array_equal
from support import qwen3_5, write_gguf, write_hub
from support.drafter_files import write_small
from support.drawn_schedules import draw_settings
from support.targets import RUNNABLE

from vyrec.dialects import nn
from vyrec.driver.compiler import build_module, compile_module
from vyrec.driver.compiler.toolchain import Toolchain
from vyrec.driver.loading.own_drafter import with_drafter_in_budget
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.passes.target import target_of
from vyrec.runtime.devices import open_device
from vyrec.tools.check.lone_kernel import kernels_of
from vyrec.tools.check.memory import zeros
from vyrec.tools.check.operands import fill

ONE_MOE_LAYER = {"num_hidden_layers": 1, "first_k_dense_replace": 0}
MODELS = {
    "v3": lambda folder: write_gguf(folder / "m.gguf", "v3", format="q8_0", **ONE_MOE_LAYER),
    "q8_0-cache": lambda folder: write_hub(folder, "llama", num_hidden_layers=1, head_dim=64),
    "v4": lambda folder: write_hub(folder, "v4", num_hidden_layers=1, compress_ratios=[4]),
    "qwen3.5": lambda folder: qwen3_5.write_hub(folder, next(iter(qwen3_5.VARIANTS))),
}


def lowered(path, target, speculate="off", kv_cache="auto"):
    options = Options.checked(target=target, speculate=speculate, kv_cache=kv_cache)
    source, options = with_drafter_in_budget(*open_source(path, options, download=False))
    toolchain = Toolchain(options, tuned=(tunables := []).append)
    toolchain.lower(module := build_module(source, toolchain), "exec")
    return module, tunables


def all_settings(space):
    """Legal or not."""
    choices = ([{}, *({name: value} for value in values[1:])] for name, values in space.knobs.items())
    for chosen in product(*choices):
        yield {name: value for each in chosen for name, value in each.items()}


def covering(tunable):
    """Legal settings, among which every knob takes every value that it can."""
    knobs, draw = tunable.space.knobs, Random(0)
    drawn = [draw_settings(tunable, draw) for _ in range(300)]
    missing = {item for settings in drawn for item in settings.items()}
    assert {name for name, _ in missing} == {name for name, values in knobs.items() if values[1:]}
    while missing:
        yield (settings := max(drawn, key=lambda each: len(missing & each.items())))
        missing -= settings.items()


def results(module, tunable, settings):
    assert tunable.apply(settings)
    kernel = kernels_of(module)[tunable.first.sym_name.data]
    sizes = kernel.sizes({name: 83 for name in ("tokens", "outputs") if name in kernel.size_names})
    alone, program = kernel.alone(sizes)
    inputs = fill(dict(list(kernel.buffers.items())[: kernel.reads]), kernel.domains, sizes, 0)
    memories = [inputs[name][0] if name in inputs else zeros(each.size(sizes)) for name, each in kernel.buffers.items()]
    with closing(open_device(target_of(module), 2, None).load(compile_module(alone), program)) as executable:
        executable.run(memories, list(sizes.values()))
    return memories[kernel.reads :]


@pytest.mark.parametrize(
    ("model", "kind", "name", "target"),
    [
        ("v3", nn.MatmulOp, "moe_matmul_q8_0", "cpu"),
        ("v4", nn.MatmulOp, "head", "cpu"),
        *(("v3", nn.AttentionOp, "", target) for target in dict.fromkeys((RUNNABLE[0], RUNNABLE[-1]))),
        ("q8_0-cache", nn.AttentionSplitsOp, "", "cpu"),
        ("v4", nn.IndexerScoresOp, "", "cpu"),
        ("v4", nn.StreamLogitsOp, "", "cpu"),
        ("qwen3.5", nn.DeltaRuleOp, "", "cpu"),
    ],
)
def test_stated_schedules_keep_the_bits(tmp_path, pytestconfig, model, kind, name, target):
    """It tries all of a small space, and with --thorough of any."""
    module, tunables = lowered(MODELS[model](tmp_path), target, kv_cache="q8_0" if model == "q8_0-cache" else "auto")
    tunable = next(t for t in tunables if type(t.first.root) is kind and t.first.sym_name.data.startswith(name))
    every = {tunable.tilings(each): each for each in all_settings(tunable.space) if each and tunable.tilings(each)}
    expected = results(module, tunable, {})
    assert every
    assert all(each.any() for each in expected)
    for settings in every.values() if len(every) < 20 or pytestconfig.getoption("--thorough") else covering(tunable):
        for found, wanted in zip(results(module, tunable, settings), expected, strict=True):
            assert_array_equal(found, wanted, str(settings))


def test_the_variants_of_a_small_batch_share_their_order_of_sums(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", "v3", format="q8_0", hidden_size=512, **ONE_MOE_LAYER)
    pairs = [each for each in lowered(path, "cuda sm=90 processors=4")[1] if len(each.defaults) > 1]
    stated = [tilings for each in pairs for tilings in map(each.tilings, all_settings(each.space)) if tilings]
    assert len({lone.ways for lone, _ in stated}) > 2
    assert all(lone.ways == several.ways for lone, several in stated)


def test_a_drafter_leaves_the_keys_of_the_models_kernels(tmp_path):
    """Otherwise a tuned GPU would give other bits with it."""
    path = write_small(tmp_path, "v3").target
    plain, drafted = ({each.key for each in lowered(path, "cuda sm=90", way)[1]} for way in ("off", "mtp"))
    assert plain < drafted
