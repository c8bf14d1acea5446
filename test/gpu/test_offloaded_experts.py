"""Routed experts that a GPU leaves to the CPU, or loads for each long prompt."""

import json
import tarfile
import threading
from collections import defaultdict
from itertools import count

import pytest
from numpy.testing import assert_array_equal
from support import write_gguf, write_hub
from support.changes import before_next_call, overwrite, truncate
from support.gpus import TESTS
from support.logits import TOKENS, assert_close, reference_logits, tokens_for
from support.placing import MOE_FAMILIES, budget_for, in_pieces, planned_step
from unit.test_fast_models import QUANTISED_ERROR

import vyrec
from vyrec.driver.placement.moe_layers import expert_bytes
from vyrec.driver.placement.residency import Residency
from vyrec.runtime.cpu.executable import CpuExecutable
from vyrec.runtime.cpu.mapped import MappedFiles
from vyrec.runtime.cuda.context import CudaContext
from vyrec.runtime.gpu import device, expert_cache, pacing, upload
from vyrec.runtime.gpu.pinned import PinnedArrays
from vyrec.runtime.step import step_of
from vyrec.runtime.vulkan.context import VulkanContext
from vyrec.tools.check.isolation import isolated

pytestmark = pytest.mark.thorough

EXACT = {"precision": "exact", "context": 256}


def share_of(model):
    return Residency.of(model.manifest, step_of(model.manifest))


@pytest.fixture(autouse=True)
def whole_budget(monkeypatch):
    monkeypatch.setattr(device, "DRIVER_BYTES", 0)


@pytest.mark.parametrize("variant", MOE_FAMILIES)
def test_offloaded_and_streamed_experts_keep_the_logits(target, tmp_path, variant):
    """The first two pieces are streamed, and the others run on the CPU."""
    source, tokens = write_hub(tmp_path, variant), tokens_for(variant)
    layers = ",".join(map(str, sorted(expert_bytes(planned_step(source, target=target, **EXACT)))[-2:]))
    with vyrec.load(source, passes=f"place-experts{{host={layers} stream_from=8}}", target=target, **EXACT) as model:
        assert share_of(model).stream_from == 8
        assert_close(in_pieces(model, tokens), reference_logits(source, tokens))


@pytest.mark.quick
@pytest.mark.parametrize("pins", [True, False], ids=["pinned", "refused"])
def test_hot_and_sliced_experts_keep_the_logits(target, tmp_path, monkeypatch, pins):
    """Layer 0 comes from the host's memory and layer 1 from the file, each in two slices of several batches."""
    source = write_hub(tmp_path, "granitemoe", num_local_experts=7)
    monkeypatch.setattr(upload, "BATCH_BYTES", 20_000)
    if not pins:
        monkeypatch.setattr(PinnedArrays, "pin_weights", lambda *_: None)
    passes = "place-experts{host=0,1 mapped=1 stream_from=12 hot=5,1,0,6}", "slice-experts{most_bytes=1 most_slices=2}"
    with vyrec.load(source, passes=passes, target=target, **EXACT) as model:
        picks = {weight.picks for weight in step_of(model.manifest).weights if weight.from_twin}
        assert picks == {(5, 1), (0, 2, 3), (4, 6)}
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))


@pytest.mark.parametrize("mapped", ["", "mapped=0"], ids=["held", "mapped"])
def test_an_adaptive_cache_takes_the_experts_in_use(target, tmp_path, monkeypatch, mapped):
    """One token over and over always chooses the same two experts, and the cache starts with two others."""
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1, num_local_experts=7, num_experts_per_tok=2)
    with vyrec.load(source, passes="output-routing", **EXACT) as plain:
        used = set(plain.sequence().feed([5], outputs=["layers.0.moe"])["layers.0.moe"].ravel().tolist())
    unused = ",".join(map(str, sorted(set(range(7)) - used)[:2]))
    monkeypatch.setattr(expert_cache, "PERIOD", 8)
    passes = f"place-experts{{host=0 {mapped} stream_from=12 hot={unused}}}"
    with vyrec.load(source, passes=passes, expert_cache="adaptive", target=target, **EXACT) as model:
        for _ in range(5):
            assert_close(model.sequence().feed([5] * 8, all_logits=True), reference_logits(source, [5] * 8))
        assert set(model._executable._offloading.cache._layers["experts.0"].order[:2].tolist()) == used
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))


def test_an_adaptive_cache_keeps_the_files_of_all_mapped_experts(target, tmp_path, monkeypatch):
    """Each tensor has its own file, and the folder is renamed before the first swap."""
    source = write_hub(tmp_path / "old", "v3", num_hidden_layers=1, first_k_dense_replace=0, shards=50)
    expected = reference_logits(source, [5] * 8)
    monkeypatch.setattr(expert_cache, "PERIOD", 8)
    passes = "place-experts{host=0 mapped=0 hot=0,1,2,3,4,5}"
    with vyrec.load(source, passes=passes, expert_cache="adaptive", target=target, **EXACT) as model:
        source.rename(tmp_path / "new")
        for _ in range(4):
            assert_close(model.sequence().feed([5] * 8, all_logits=True), expected)
        assert model._executable._offloading.cache._layers["experts.0"].order[:6].max() > 5


def test_fixed_hot_experts_keep_no_buffers_or_threads_for_uploads(target, tmp_path):
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    with vyrec.load(source, passes="place-experts{host=0 mapped=0 hot=1}", target=target, **EXACT) as model:
        assert not [thread for thread in threading.enumerate() if thread.name.startswith("vyrec-upload")]
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))


def test_a_forked_child_keeps_the_mapping_of_pinned_experts(target, tmp_path):
    """Or dropping the model there would unmap whatever had taken its place."""
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    with vyrec.load(source, passes="place-experts{host=0 stream_from=8}", target=target, **EXACT) as model:
        (pinned,) = model._executable._context.pinned._weights
        assert pinned.any() and not isolated(lambda: bool(pinned.any()))
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))


@pytest.mark.parametrize("moment", ["_prepare", "_start_more", "_await_all_but"])
def test_an_interrupt_while_experts_stream_leaves_the_model_usable(target, tmp_path, monkeypatch, moment):
    """A shorter feed follows, so it meets the rows that the first has left in the KV cache."""
    source, calls, original = write_hub(tmp_path, "granitemoe"), count(), getattr(upload.Upload, moment)

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(upload, "BATCH_BYTES", 20_000)
    with vyrec.load(source, passes="place-experts{host=0,1 mapped=1 stream_from=8}", target=target, **EXACT) as model:
        monkeypatch.setattr(upload.Upload, moment, interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.sequence().feed(TOKENS)
        assert_close(in_pieces(model, TOKENS[:40]), reference_logits(source, TOKENS[:40]))


@pytest.mark.quick
def test_an_artifact_of_an_earlier_release_still_calls_its_host(target, adapter, tmp_path, monkeypatch):
    """Its host routes, and it streams whole stacks from the file. Vulkan's has format 3, and CUDA's format 5."""
    if target == "vulkan" and adapter.kind != "software":
        pytest.skip("The stored code is for lavapipe.")
    monkeypatch.chdir(tmp_path)
    source = write_gguf(tmp_path / "model.gguf", "v3", format="q4_k", num_hidden_layers=1, first_k_dense_replace=0)
    (stored,) = (TESTS / target / "releases").glob("offloaded-*.tar.xz")
    with tarfile.open(stored) as archive:
        archive.extractall(filter="data")
    tokens = TOKENS[:29]  # Rounding changes the next one's experts.
    with vyrec.load("offloaded") as model:
        assert (share_of(model).host_layers, share_of(model).stream_from) == ([0], 16)
        assert_close(in_pieces(model, tokens), reference_logits(source, tokens), QUANTISED_ERROR)


def test_held_experts_are_streamed_without_their_file(target, tmp_path):
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    expected = reference_logits(source, TOKENS)
    with vyrec.load(source, passes="place-experts{host=0 stream_from=8}", target=target, **EXACT) as model:
        truncate(source / "model.safetensors")
        assert_close(model.sequence().feed(TOKENS, all_logits=True), expected)


def test_the_hosts_work_keeps_its_place_among_short_submissions(target, adapter, tmp_path, monkeypatch):
    monkeypatch.setitem(pacing.SLOWEST_RATES, adapter.kind, (1e5,) * 3)
    monkeypatch.setattr(pacing.Throughput, "learn", lambda *_: None)
    source, tokens = write_hub(tmp_path, "granitemoe"), tokens_for("granitemoe")
    with vyrec.load(source, passes="place-experts{host=0,1 stream_from=8}", target=target, **EXACT) as model:
        assert_close(in_pieces(model, tokens), reference_logits(source, tokens))


def test_quantised_experts_may_be_offloaded_and_mapped(target, tmp_path):
    """Every expert is chosen, since rounding could change a choice."""
    sizes = {"num_hidden_layers": 2, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1}
    source = write_gguf(tmp_path / "m.gguf", "v3", format="q4_k", n_routed_experts=3, num_experts_per_tok=3, **sizes)
    with vyrec.load(source, target=target, passes="place-experts{host=0,1 mapped=1 stream_from=16}") as model:
        assert (share_of(model).host_layers, share_of(model).mapped_layers) == ([0, 1], [1])
        assert_close(found := in_pieces(model, TOKENS), reference_logits(source, TOKENS), QUANTISED_ERROR)
        assert_array_equal(in_pieces(model, TOKENS), found)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("vyrec-upload")]


def test_the_plan_the_text_an_artifact_and_a_profile_hold_the_placement(target, tmp_path, cli):
    source = write_hub(tmp_path / "v3", "v3", num_hidden_layers=3)
    options = ("--precision", "exact", "--context", 256, "--gpu-memory", budget_for(source, 1, target=target, **EXACT))
    options += ("--target", target) * (target != "vulkan")  # A budget implies that one.
    placement = json.loads(cli("plan", source, *options, "--json").stdout)["placement"]
    assert placement["shares"][0]["host_layers"] == [2] and placement["decode"] > 0
    with open("placed.mlir", "w") as file:
        file.write(text := cli("compile", source, *options, "--emit", "exec").stdout)
    assert "builtin.module @host" in text
    assert "the routed experts of layer 2 run on the CPU" in cli("compile", "placed.mlir", "-o", "placed").stdout
    with vyrec.load("placed") as model:
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))
    assert "experts.2" in cli("bench", "placed", "--prefill", 8, "--decode", 2, "--profile").stdout


def test_an_interrupt_on_the_host_leaves_the_gpu_and_the_sequence_usable(target, tmp_path, monkeypatch):
    source = write_hub(tmp_path, "v3")

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with vyrec.load(source, passes="place-experts{host=2,3}", target=target, **EXACT) as model:
        sequence = model.sequence()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            for name in ("run", "serve"):
                patch.setattr(CpuExecutable, name, interrupt)
            sequence.feed(TOKENS[:3])
        assert_close(sequence.feed(TOKENS[:3], all_logits=True), reference_logits(source, TOKENS[:3]))


@pytest.mark.parametrize(
    ("change", "tokens"), [(truncate, TOKENS[:1]), (overwrite, TOKENS)], ids=["mapped", "streamed"]
)
def test_experts_that_change_during_a_step(target, tmp_path, monkeypatch, change, tokens):
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    with vyrec.load(source, passes="place-experts{host=0 mapped=0 stream_from=8}", target=target, **EXACT) as model:
        (file := source / "model.safetensors").chmod(0o400)
        assert_close(model.sequence().feed(tokens, all_logits=True), reference_logits(source, tokens))
        file.chmod(0o700)
        moment = (MappedFiles, "begin_step") if len(tokens) == 1 else (upload.Upload, "_prepare")
        before_next_call(monkeypatch, *moment, lambda: change(file))
        with pytest.raises(vyrec.CheckpointError, match="model.safetensors has changed"):
            model.sequence().feed(tokens, all_logits=True)
        assert "model.safetensors has changed" in str(model.failure)


def test_loading_and_logits_stay_within_a_small_budget(target, tiny, monkeypatch):
    context = {"cuda": CudaContext, "vulkan": VulkanContext}[target]
    budget, sizes, allocate = 400_000, defaultdict(int), context.device_buffer

    def record(self, name, size):
        sizes[name] = max(sizes[name], size)
        return allocate(self, name, size)

    monkeypatch.setattr(device, "DRIVER_BYTES", budget // 8)
    monkeypatch.setattr(context, "device_buffer", record)
    monkeypatch.setattr(device.GpuDevice, "available_memory", lambda _: 1 << 30)
    with vyrec.load(tiny, gpu_memory=budget, target=target, **EXACT) as model:
        assert_close(model.sequence().feed(TOKENS * 3, all_logits=True), reference_logits(tiny, TOKENS * 3))
    assert 0 < sizes["Loading weights"] < budget // 8 and 0 < sizes["The small outputs"] < budget // 8
