"""Each failure is one clear message. The drivers and cards that fail are always emulated."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.cuda_emulator import Driver, emulating
from support.small_programs import Suite

import vyrec
from vyrec.backends.cuda import task_loop
from vyrec.dialects import nn
from vyrec.driver.loading.artifacts import artifact_for
from vyrec.driver.options import Options
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.abi import ROW_BITS, WAITS_AT
from vyrec.runtime.artifact import write_artifact
from vyrec.runtime.cuda import api as cu
from vyrec.runtime.cuda import commands
from vyrec.runtime.cuda.task_table import task_table

pytestmark = pytest.mark.no_card

LOAD_LIBRARY = cu.load_library
ILLEGAL_ADDRESS, LAUNCH_FAILED = 700, 719
PRODUCT = """
!x = !nn.tensor<[4, 32], f32>
nn.program @p {inputs = ["x", "w"], outputs = ["y"]} (%x: !x, %w: !nn.tensor<[32, 32], f32>) {
  %y = nn.matmul %x, %w : !x
  nn.output[%y]
}
"""


@pytest.fixture
def plug_in():
    with ExitStack() as stack:
        yield lambda **card: stack.enter_context(emulating(Driver(**card)))


@pytest.fixture
def driver(plug_in):
    return plug_in()


@pytest.fixture
def no_driver(monkeypatch):
    monkeypatch.setattr(cu, "LIBRARY", "libcuda-absent.so.1")
    monkeypatch.setattr(cu, "load_library", LOAD_LIBRARY)
    monkeypatch.setattr(cu, "open_api", cu.Api)


@pytest.fixture(scope="module")
def artifact(adapter, tiny, tmp_path_factory):
    """For Hopper."""
    folder = tmp_path_factory.mktemp("artifacts") / "gpu.vyrec"
    write_artifact(artifact_for(*open_source(tiny, Options(target="cuda"), download=False)), folder)
    return folder


@pytest.fixture
def failure(cli):
    def run(source, *options):
        result = cli("run", source, "--prompt", "a", "--max-tokens", 3, *options, code=1)
        assert (result.stdout.strip(), result.stderr.count("\n")) == ("", 1)
        return result.stderr

    return run


def test_nothing_runs_without_a_driver(failure, tiny, artifact, no_driver):
    for message in (failure(tiny, "--target", "cuda"), failure(artifact)):
        assert "is not installed" in message and "--gpus all" in message


def test_compiling_and_planning_need_no_driver(cli, tiny, no_driver):
    assert 'target = "cuda sm=80 shared=101376"' in cli("compile", tiny, "--target", "cuda", "--emit", "nn").stdout
    assert "is not installed" in cli("plan", tiny, "--target", "cuda sm=86").stdout
    Path("product.mlir").write_text(PRODUCT)
    cli("compile", "product.mlir", "--target", "cuda sm=86", "--emit", "ptx", "-o", "kernels")
    texts = {path.stem: path.read_text() for path in Path("kernels").glob("*.ptx")}
    assert texts and all(text.count(".entry") == text.count(".target sm_80") == 1 for text in texts.values())


@pytest.mark.parametrize(("profile", "cause"), [("sm=75", "sm=80 or more"), ("sm=8.6", "numbers"), ("lanes=8", "sm")])
def test_a_bad_profile_is_wrong_usage(cli, tiny, profile, cause):
    assert cause in cli("compile", tiny, "--target", f"cuda {profile}", code=2).stderr


def test_an_old_driver(failure, tiny, plug_in):
    plug_in(version=11040)
    assert "has CUDA 11.4, not 11.8. Update" in failure(tiny, "--target", "cuda")


def test_a_driver_before_cuda_12_gets_code_without_wgmma(cli, failure, artifact, plug_in):
    plug_in(version=11080)
    assert "wgmma=0" in cli("devices").stdout and "it lacks wgmma" in failure(artifact)


def test_a_driver_before_cuda_12_3_gets_graphs_without_programmatic_launches(artifact, plug_in):
    driver = plug_in(version=12020)
    with vyrec.load(artifact) as model:
        assert len({model.sequence().feed([4] * 20).tobytes() for _ in range(3)}) == 1
        assert any(isinstance(made, list) for made in driver.objects.values()), "no graph was made"


def test_an_old_card(cli, failure, tiny, plug_in):
    plug_in(sm=75)
    assert "lacks compute capability 8.0" in failure(tiny, "--target", "cuda")
    assert "cannot be used: it lacks compute capability 8.0" in cli("devices").stdout


@pytest.mark.parametrize(
    ("sm", "shared", "lack"), [(86, 101376, "compute capability 9.0"), (120, 101376, "232,448"), (100, 232448, "wgmma")]
)
def test_an_artifact_for_another_card(failure, artifact, plug_in, sm, shared, lack):
    plug_in(sm=sm, shared=shared)
    message = failure(artifact)
    assert f"it lacks {lack}" in message and f"which here means 'cuda sm={sm} shared={shared}" in message


def test_too_little_memory(failure, artifact, plug_in):
    plug_in(memory=(128 << 20) + 100_000)
    assert "100.0 kB is available" in failure(artifact)


@pytest.mark.parametrize(
    ("function", "result", "cause"),
    [
        ("cuInit", cu.NO_DEVICE, "No CUDA device was found"),
        ("cuDevicePrimaryCtxRetain", 46, "reserved for another process"),
        ("cuDevicePrimaryCtxRetain", cu.OUT_OF_MEMORY, "out of memory"),
        ("cuMemAlloc_v2", cu.OUT_OF_MEMORY, "out of memory"),
        ("cuMemHostAlloc", cu.OUT_OF_MEMORY, "out of memory"),
        ("cuModuleLoadDataEx", 221, "cannot compile"),
        ("cuLaunchKernelEx", LAUNCH_FAILED, "was lost"),
        ("cuEventQuery", ILLEGAL_ADDRESS, "was lost"),
    ],
)
def test_a_failing_driver_gives_one_message_and_nothing_leaks(failure, artifact, driver, function, result, cause):
    setattr(driver, function, lambda *_: result)
    assert cause in failure(artifact)
    assert not driver.buffers and not driver.objects


def test_a_model_outlives_a_lack_of_memory(artifact, driver):
    with vyrec.load(artifact) as model:
        (sequence := model.sequence()).feed([1])
        expected, memory, driver.memory = sequence.fork().feed([2]), driver.memory, 0
        with pytest.raises(vyrec.ContextError, match="The KV cache needs .* out of memory"):
            model.feed({model.sequence(): [1] for _ in range(100)})
        driver.memory = memory
        assert_array_equal(sequence.feed([2]), expected)


@pytest.mark.parametrize("count", [1, 20])
def test_a_step_runs_without_memory_for_its_graph(artifact, driver, count):
    refused = []
    driver.cuGraphInstantiateWithFlags = lambda *_: refused.append(1) or cu.OUT_OF_MEMORY
    with vyrec.load(artifact) as model:
        assert len({model.sequence().feed([4] * count).tobytes() for _ in range(4)}) == 1 and refused


def test_a_lost_device_stays_lost(artifact, driver):
    with vyrec.load(artifact) as model:
        (sequence := model.sequence()).feed([1])
        driver.fault = ILLEGAL_ADDRESS
        for _ in range(2):
            with pytest.raises(vyrec.DeviceError, match="was lost.*Start the program again"):
                sequence.feed([2])
            driver.fault = 0
        assert "was lost" in str(model.failure)


def test_a_device_that_is_lost_between_steps(artifact, driver):
    """From then on a real driver refuses every call, and the first may be an allocation."""
    with vyrec.load(artifact) as model:
        for function in ("cuMemAlloc_v2", "cuMemHostAlloc", "cuMemFree_v2", "cuLaunchKernelEx", "cuStreamSynchronize"):
            setattr(driver, function, lambda *_: ILLEGAL_ADDRESS)
        with pytest.raises(vyrec.DeviceError, match="was lost"):
            model.sequence().feed([1])
        assert "was lost" in str(model.failure)


def test_a_forked_child_is_refused(artifact, driver):
    with vyrec.load(artifact) as model:
        if (child := os.fork()) == 0:
            try:
                for act in (lambda: model.sequence().feed([1]), lambda: vyrec.load(artifact)):
                    with pytest.raises(vyrec.DeviceError, match="CUDA was started before this process was forked"):
                        act()
                model.close()
                os._exit(0 if driver.buffers else 1)  # They are the parent's.
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0


def two_products(g):
    hidden = g.op(nn.MatmulOp, ["n", 32], g.input("x", ["n", 32]), g.weight([32, 32]))
    return g.op(nn.MatmulOp, ["n", 32], hidden, g.weight([32, 32]))


def test_a_persistent_kernel_traps_if_its_counter_never_arrives(driver, monkeypatch):
    monkeypatch.setattr(task_loop, "MOST_POLLS", 1 << 12)
    suite = Suite({"products": two_products})
    with suite.load("products", "cuda") as program:
        program.check(n=1)

    def with_a_goal_too_high(*arguments):
        table, queues = task_table(*arguments)
        table.view(np.int32)[1, WAITS_AT // 4] += 1 << ROW_BITS
        return table, queues

    monkeypatch.setattr(commands, "task_table", with_a_goal_too_high)
    with suite.load("products", "cuda") as program, pytest.raises(vyrec.DeviceError, match="was lost"):
        program.run(n=1)
    assert driver.fault == LAUNCH_FAILED
