"""Placement on GPUs that are only described: with a cap on one allocation, or in the host's own memory."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.placing import planned_step
from support.variants import VARIANTS

import vyrec
from vyrec.driver import devices
from vyrec.driver.loading import fitting
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.loading.fitting import fitted
from vyrec.driver.options import Options
from vyrec.driver.placement.experts import Needs
from vyrec.driver.placement.moe_layers import expert_bytes
from vyrec.driver.placement.residency import Residency
from vyrec.driver.placement.step_size import MARGIN
from vyrec.driver.sources.opening import open_source
from vyrec.runtime import machine
from vyrec.runtime.artifact import read_artifact
from vyrec.runtime.budget import largest_context, plan_budget
from vyrec.runtime.cpu import CpuDevice
from vyrec.runtime.gpu.device import GpuDevice
from vyrec.runtime.manifest import Allocation
from vyrec.runtime.step import step_of
from vyrec.runtime.vulkan import heaps
from vyrec.targets import describe_cpu

GIB, TARGET = 2**30, "vulkan lanes=32"
WIDE = VARIANTS["granitemoe"] | {"hidden_size": 4096, "num_attention_heads": 32, "torch_dtype": "bfloat16"}
WIDE |= {"max_position_embeddings": 2**17, "num_hidden_layers": 4, "intermediate_size": 2048}
HUGE_STACKS = {"num_local_experts": 384}
"""Of 6 GiB each."""
SMALL_STACKS = {"num_local_experts": 64}
"""Of 1 GiB, and three to a layer."""
LARGE_CACHE = SMALL_STACKS | {"num_hidden_layers": 12, "num_key_value_heads": 32}
"""192 KiB a token."""
FEW_EXPERTS = {"num_local_experts": 4, "num_hidden_layers": 2}


def gpu(size, kind="discrete", cap=4 * GIB, **others):
    adapter = SimpleNamespace(name="Radeon", kind=kind, largest_buffer=cap, free_memory=lambda: int(size * GIB))
    return GpuDevice(adapter, None, CpuDevice(1), **others)


@pytest.fixture
def host_has(monkeypatch):
    return lambda size: monkeypatch.setattr(machine, "available_memory", lambda: size * GIB)


@pytest.fixture
def config(tmp_path):
    def write(changes):
        (tmp_path / "config.json").write_text(json.dumps(WIDE | changes))
        return tmp_path

    return write


def place(folder, device, context=None):
    """Where things go, and the context. It raises what loading would."""
    source, options = open_source(folder, Options.checked(target=TARGET, context=context), download=False)
    found = fitted(source, options, manifest_for(source, replace(options, context=None)), device)
    step = step_of(manifest := manifest_for(source, found))
    return Residency.of(manifest, step), plan_budget(step, device, context, manifest.context).context


@pytest.mark.parametrize("size", [6, 128], ids=["small", "could-hold-all"])
def test_stacks_beyond_the_cap_stay_on_the_host(config, host_has, size):
    host_has(512)
    share, _ = place(config(HUGE_STACKS), gpu(size))
    assert share.host_layers == [0, 1, 2, 3]
    assert share.stream_from or size == 128  # Their slices are within it.


def test_without_a_cap_they_stay(config, host_has):
    host_has(512)
    assert not place(config(HUGE_STACKS), gpu(128, cap=32 * GIB))[0].host_layers


def test_a_weight_that_cannot_leave_is_named(config):
    step = planned_step(config(SMALL_STACKS | {"vocab_size": 600_000}), target=TARGET)
    assert largest_context(step, gpu(128)) == 0 < largest_context(step, gpu(128, cap=8 * GIB))
    with pytest.raises(vyrec.ConfigError, match="weight needs 4.9 GB in one piece, but Radeon caps .* 4.3 GB"):
        plan_budget(step, gpu(128), None, None)


@pytest.mark.parametrize("size", [24, 128], ids=["placed", "whole"])
def test_the_cap_bounds_the_context(config, host_has, size):
    host_has(512)
    most = 4 * GIB // (192 * 1024) // 64 * 64
    assert place(config(LARGE_CACHE), gpu(size))[1] == most
    with pytest.raises(vyrec.ConfigError, match=f"6.4 GB of KV cache in one piece.*at most {most:,}"):
        place(config(LARGE_CACHE), gpu(size), context=32768)


def test_an_integrated_gpu_has_only_what_the_host_has_free_and_its_own(host_has):
    host_has(10)
    devices = gpu(16), gpu(16, "integrated"), gpu(16, "integrated", dedicated=4 * GIB)
    assert [device.available_memory() / GIB for device in devices] == [16, 10, 14]
    assert [device.taken_from_host(6 * GIB) / GIB for device in devices] == [0, 6, 2]


def test_heaps_beyond_the_hosts_memory_are_dedicated(monkeypatch):
    monkeypatch.setattr(heaps.psutil, "virtual_memory", lambda: SimpleNamespace(total=32))
    for sizes, dedicated in (([24], 0), ([37, 75], 80)):
        memory = SimpleNamespace(memoryHeaps=[SimpleNamespace(size=size) for size in sizes], memoryHeapCount=len(sizes))
        assert heaps.dedicated_bytes(memory) == dedicated


def test_experts_are_not_packed_into_memory_that_an_integrated_gpu_takes(config, host_has):
    host_has(34)
    folder = config(LARGE_CACHE | {"num_key_value_heads": 1})
    assert expert_bytes(planned_step(folder, target=TARGET)).total() == 36 * GIB
    discrete, integrated = (place(folder, gpu(32, kind))[0] for kind in ("discrete", "integrated"))
    assert discrete.host_layers and not discrete.mapped_layers
    assert (
        integrated.mapped_layers == integrated.host_layers
        and integrated.device_bytes < 20 * GIB < discrete.device_bytes
    )


def test_an_arena_in_several_allocations_counts_what_overlaps_twice():
    scratch = [Allocation("a", 0, 3 * GIB), Allocation("b", 2 * GIB, 3 * GIB)]
    entry = SimpleNamespace(weight_bytes=GIB, arena_bytes=5 * GIB, scratch=scratch)
    assert [gpu(16, cap=cap * GIB).memory_for(entry) / GIB for cap in (4, 5)] == [7, 6]


def with_room(folder, batch, context, margins):
    """A GPU with just the memory for steps of `batch` tokens, and so many margins."""
    needs = Needs(planned_step(folder, target=TARGET), context, is_gpu=True)
    return gpu(needs.whole(batch) / (1 - margins * MARGIN) / GIB)


@pytest.mark.parametrize("batch", [512, 1024, 2048, 4096])
def test_a_step_takes_what_the_weights_and_the_context_leave(config, batch):
    folder = config(FEW_EXPERTS)
    share, context = place(folder, with_room(folder, batch, 2**17, margins=1.1))
    assert (share.batch, share.host_layers, context) == (batch, [], 2**17)


def test_a_shorter_context_leaves_room_for_larger_steps(config):
    device = with_room(folder := config(FEW_EXPERTS), 512, 2**17, margins=1.1)
    assert [place(folder, device, context)[0].batch for context in (None, 8192)] == [512, 2048]


def test_a_step_s_buffers_stay_within_the_cap(config):
    folder = config(FEW_EXPERTS | {"max_position_embeddings": 1024, "intermediate_size": 64, "num_key_value_heads": 1})
    largest = max(each.size for each in planned_step(folder, target=TARGET).scratch)
    assert place(folder, gpu(64, cap=4 * largest))[0].batch == 2048


def test_a_software_device_keeps_small_steps(config, host_has):
    host_has(64)
    assert place(config(FEW_EXPERTS), gpu(64, "software"))[0].batch == 512


@pytest.mark.parametrize(("cached", "margins"), [(4096, 0.5), (2048, 1.5)], ids=["less-is-free", "more-is-free"])
def test_cached_code_is_kept_while_the_free_memory_changes_little(config, monkeypatch, cached, margins):
    device = with_room(folder := config(FEW_EXPERTS), 4096, 2**17, margins)
    assert place(folder, device)[0].batch != cached
    monkeypatch.setattr(fitting, "is_cached", lambda _, options: f"place-experts{{batch={cached}}}" in options.passes)
    assert place(folder, device)[0].batch == cached
    assert place(folder, gpu(64))[0].batch == 4096
    assert place(folder, with_room(folder, 1024, 2**17, 1.1))[0].batch == 1024


def test_the_logits_of_a_step_are_bounded_without_a_budget():
    assert gpu(80, cap=80 * GIB).largest_output == GIB // 2


def test_plain_mla_takes_only_spare_memory(tmp_path):
    heads = {"num_attention_heads": 128, "num_key_value_heads": 128, "qk_nope_head_dim": 128, "v_head_dim": 128}
    latent = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "max_position_embeddings": 2**15}
    (tmp_path / "config.json").write_text(json.dumps(VARIANTS["v3"] | heads | latent))
    target = f"{TARGET} matrix_rows=16 matrix_columns=16 matrix_depth=16"
    source, options = open_source(tmp_path, Options.checked(target=target), download=False)

    def step_on(device):
        step = step_of(manifest_for(source, fitted(source, options, manifest_for(source, options), device)))
        return step.bounds["tokens"], "expanded_pages" in step.bounds, expert_bytes(step).total() > 0

    assert [step_on(gpu(size)) for size in (1, 8)] == [(512, False, True), (4096, True, True)]


@pytest.fixture
def no_device(monkeypatch):
    def refuse(*_):
        raise vyrec.DeviceError("There is no driver.")

    monkeypatch.setattr(devices, "open_device", refuse)


def compiled_for(folder, **given):
    """What `vyrec compile` would put where."""
    source, options = open_source(folder, Options.checked(**given), download=False)
    manifest = manifest_for(source, fitting.for_artifact(source, options))
    return Residency.of(manifest, step_of(manifest))


@pytest.mark.parametrize("target", ["cuda sm=86", TARGET])
def test_a_profile_is_placed_in_its_budgets_with_no_gpu(config, host_has, no_device, target):
    host_has(1)
    given = {"target": target, "gpu_memory": "12GB", "context": 512}
    roomy, tight = (compiled_for(config(SMALL_STACKS), memory=memory, **given) for memory in ("64GB", "2GB"))
    assert roomy.host_layers == tight.host_layers == [3] == tight.mapped_layers
    assert not roomy.mapped_layers and 9 * GIB < roomy.device_bytes < 12e9


def test_a_profile_keeps_its_budget_beside_a_smaller_gpu(config, host_has, monkeypatch):
    host_has(512)
    monkeypatch.setattr(devices, "open_device", lambda *_: gpu(8))
    monkeypatch.setattr(devices, "adapter_for", lambda _: SimpleNamespace(memory=8 * GIB))
    given = {"target": TARGET, "gpu_memory": "24GB", "context": 512}
    assert not compiled_for(config(SMALL_STACKS), **given).host_layers
    assert compiled_for(config(SMALL_STACKS), device=0, **given).host_layers


@pytest.mark.parametrize(
    ("given", "message"),
    [({"memory": "64GB"}, "no driver. .*give its --gpu-memory"), ({"gpu_memory": "8GB", "device": 0}, r"no driver\.$")],
)
def test_a_gpu_that_is_named_or_has_no_stated_size_must_be_here(config, no_device, given, message):
    with pytest.raises(vyrec.DeviceError, match=message):
        compiled_for(config(FEW_EXPERTS), target=TARGET, **given)


def test_another_cpu_is_placed_in_its_budget(config, host_has):
    host_has(1)
    other = "avx2" if describe_cpu("cpu").architecture == "aarch64" else "aarch64"
    assert compiled_for(config(SMALL_STACKS), target=other, memory="9GB", context=512).mapped_layers == [2, 3]


@pytest.mark.parametrize("target", ["cuda sm=86", TARGET])
def test_the_command_writes_such_an_artifact(cli, tmp_path, no_device, target):
    (tmp_path / "config.json").write_text(json.dumps(VARIANTS["llama"] | {"num_hidden_layers": 1}))
    cli("compile", tmp_path / "config.json", "--target", target, "--gpu-memory", "8GB", "-o", tmp_path / "out")
    assert read_artifact(tmp_path / "out").manifest.target.startswith(target)
