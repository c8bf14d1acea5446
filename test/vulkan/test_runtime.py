"""The commands, and what the runtime asks of the driver. Faults are the driver's answers, replaced."""

import gc
import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.logits import assert_close, reference_logits
from support.small_programs import Suite

import vyrec
from vyrec.dialects import nn
from vyrec.driver.options import Options
from vyrec.driver.targets import device_for
from vyrec.runtime.gpu import executable, pacing, queue, recordings, upload
from vyrec.runtime.vulkan import binding as vk
from vyrec.runtime.vulkan import choice
from vyrec.runtime.vulkan.api import open_api
from vyrec.runtime.weights import StoredWeights

ROWS, WIDTH = 1024, 64
TABLE_BYTES = 4 * ROWS * WIDTH


def tables(g):
    """Four weights, of which a loader packs two. The arena holds three results at once."""
    tokens = g.input("tokens", ["n"], "u32")
    weights = [g.weight([ROWS, WIDTH], panels=panels) for panels in ([], [32, 4]) * 2]
    add = partial(g.op, nn.AddOp, ["n", WIDTH])
    a, b, c, d = (g.op(nn.EmbedOp, ["n", WIDTH], weight, tokens) for weight in weights)
    return add(add(a, b), add(c, d))


SMALL = Suite({"tables": tables})
EVERY_ROW = np.arange(ROWS)


@pytest.fixture(scope="module", autouse=True)
def counts():
    counts, commands = Counter(), open_api().commands

    def counted(name, command, *arguments):
        counts[name] += 1
        return command(*arguments)

    with patch.dict(commands, {name: partial(counted, name, command) for name, command in commands.items()}):
        yield counts


@pytest.fixture
def calls(counts):
    """How often the test has called each of the driver's commands."""
    gc.collect()
    counts.clear()
    return counts


@pytest.fixture
def answer(monkeypatch):
    return lambda name, result: monkeypatch.setitem(open_api().commands, name, lambda *arguments: result)


@pytest.fixture
def limit(monkeypatch, adapter):
    """Makes the device seem to have other limits."""
    return lambda **limits: monkeypatch.setattr(choice, "list_adapters", lambda: [replace(adapter, **limits)])


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny, target="vulkan") as model:
        yield model


def failure(cli, *arguments):
    result = cli(*arguments, code=1)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    return result.stderr


def is_all_freed(calls):
    pairs = {
        "vkAllocateMemory": "vkFreeMemory",
        "vkCreateBuffer": "vkDestroyBuffer",
        "vkCreateDevice": "vkDestroyDevice",
    }
    return all(calls[make] == calls[destroy] > 0 for make, destroy in pairs.items())


def test_devices_prints_a_profile_that_compiles(cli, adapter, tiny):
    heading, profile = cli("devices").stdout.splitlines()[2 * adapter.number :][:2]
    assert heading.startswith(f"{adapter.number}: {adapter.name}") and "the default" in heading
    printed = [
        cli("compile", tiny, "--emit", "nn", *arguments).stdout
        for arguments in (["--target", profile.strip()], ["--device", adapter.number], ["--device", adapter.name])
    ]
    assert len(set(printed)) == 1 and profile.strip() in printed[0]


def test_an_artifact_runs_as_its_source_does(cli, adapter, tiny, model):
    assert f"the profile of {adapter.name}" in cli("compile", tiny, "--target", "vulkan", "-o", "gpu.vyrec").stdout
    printed = cli("run", "gpu.vyrec", "--raw", "--prompt", "Hi", "--temperature", 0, "--max-tokens", 6).stdout
    assert printed == "".join(model.generate("Hi", temperature=0, max_tokens=6)) + "\n"


def test_bench_gives_each_kernel_its_time(cli, adapter, tiny, tmp_path):
    sizes = "--prefill", 3, "--decode", 2, "--rounds", 1, "--depth", 5, "--trace", tmp_path / "trace.json"
    report = json.loads(cli("bench", tiny, "--target", "vulkan", "--profile", "--json", *sizes).stdout)
    assert (report["device"], report["depth"]) == (adapter.name, 5) and min(report["limits"].values()) > 0
    for phase in (report["prefill"], report["decode"]):
        assert phase["tokens_per_second"] > 0 and sum(phase["kernels"].values()) == pytest.approx(1)
        assert phase["kernel_microseconds"].keys() == phase["kernels"].keys()
        assert min(phase["kernel_microseconds"].values()) > 0
        times = {name: kernel["microseconds"] for name, kernel in phase["profile"].items()}
        assert times == pytest.approx(phase["kernel_microseconds"])
        assert min(kernel["share_of_limit"] for kernel in phase["profile"].values()) > 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    traced = sum(event["dur"] for event in events if "dispatch" in event["args"])
    prefill, decode = (sum(report[phase]["kernel_microseconds"].values()) for phase in ("prefill", "decode"))
    assert traced == pytest.approx(prefill + 2 * decode)


def test_a_decode_step_is_one_submission_of_the_same_recording(model, calls):
    with model.sequence() as sequence:
        for token in range(70):  # The cache grows here, and not in the steps that are counted.
            sequence.feed([token])
        sequence.truncate(58)
        sequence.feed([1])
        calls.clear()
        for token in range(10):  # Onto a second page.
            sequence.feed([token])
    assert calls.pop("vkWaitSemaphores") and calls == {"vkQueueSubmit2": 10}


def test_old_recordings_are_dropped(model, calls, monkeypatch):
    expected = model.sequence().feed(range(9))
    monkeypatch.setattr(recordings, "MOST_RECORDINGS", 1)
    model.sequence().feed(range(10))
    calls.clear()
    assert_array_equal(model.sequence().feed(range(9)), expected)
    assert calls["vkFreeCommandBuffers"] > 0


@pytest.fixture
def slow_at_first(tiny, limit, monkeypatch):
    """A model on a device that is taken to be very slow, but whose runs last a millisecond."""
    limit(kind="integrated", most_workgroups=5)
    monkeypatch.setattr(pacing, "SLOWEST_INTEGRATED", (1e4, 1e4, 1e4))
    monkeypatch.setattr(executable, "time", SimpleNamespace(perf_counter_ns=count(step=10**6).__next__))
    with vyrec.load(tiny, target="vulkan") as model:
        yield model


@pytest.mark.parametrize("watch", [nullcontext, lambda model: model.profiling()], ids=["plain", "profiled"])
def test_a_step_is_cut_until_the_speed_is_known_and_keeps_its_bits(model, slow_at_first, calls, watch):
    expected = model.sequence().feed(range(75), all_logits=True)
    with watch(slow_at_first), slow_at_first.sequence() as sequence:
        calls.clear()
        assert_array_equal(sequence.feed(range(75), all_logits=True), expected)
        assert calls["vkQueueSubmit2"] > calls["vkCmdDispatchBase"] > 10
        sequence.truncate(0)
        calls.clear()
        assert_array_equal(sequence.feed(range(75), all_logits=True), expected)
        assert calls["vkQueueSubmit2"] == 1


@pytest.mark.parametrize("tokens", [1, 8])
def test_decoding_at_a_known_speed_is_not_planned_again(slow_at_first, calls, monkeypatch, tokens):
    step = {slow_at_first.sequence(): [1] for _ in range(tokens)}
    for _ in range(5):
        slow_at_first.feed(step)
    monkeypatch.setattr(recordings.Recordings, "_prepare", None)
    calls.clear()
    for _ in range(10):
        slow_at_first.feed(step)
    assert calls.pop("vkWaitSemaphores") and calls == {"vkQueueSubmit2": 10}


def test_a_later_chunk_of_a_prompt_is_planned_for_its_own_positions(tiny, monkeypatch):
    planned, work_of = [], pacing.Workload.of
    monkeypatch.setattr(pacing.Workload, "of", lambda *given: planned.append(int(given[2][0])) or work_of(*given))
    with vyrec.load(tiny, target="vulkan") as model:
        monkeypatch.setattr(model._step, "_batch", 20)
        model.sequence().feed([1] * 60)
    assert planned[:2] == [0, 20]


def test_the_cache_keeps_its_pages_when_it_grows_and_when_it_cannot(model, tiny, calls, answer, monkeypatch):
    first = model.sequence()
    first.feed([1, 2])
    calls.clear()
    others = {model.sequence(): [token] for token in range(16)}
    model.feed(others)
    assert 0 < calls["vkAllocateMemory"] < len(others)
    answer("vkAllocateMemory", vk.ERROR_OUT_OF_DEVICE_MEMORY)
    with pytest.raises(vyrec.DeviceError, match="The KV cache needs .* out of memory"):
        model.feed({model.sequence(): [1] for _ in range(100)})
    monkeypatch.undo()
    assert_close(first.feed([3]), reference_logits(tiny, [1, 2, 3])[-1], 0.003)


def test_weights_arrive_in_pieces_with_progress(monkeypatch):
    monkeypatch.setattr(upload, "BATCH_BYTES", TABLE_BYTES // 3)
    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=EVERY_ROW)
    steps, (_, artifact), weights = [], SMALL.compiled["vulkan"], StoredWeights(SMALL.built[1])
    device_for(Options(target="vulkan")).load(artifact, "tables", weights, steps.append).close()
    assert sum(steps) == 4 * TABLE_BYTES and max(steps) <= TABLE_BYTES // 3


def test_a_cap_on_allocations_splits_the_weights_and_the_arena(limit, monkeypatch):
    cap, sizes, commands = 3 * TABLE_BYTES, [], open_api().commands
    create = commands["vkCreateBuffer"]
    monkeypatch.setitem(commands, "vkCreateBuffer", lambda *given: sizes.append(given[1].size) or create(*given))
    limit(allocation_limit=cap)
    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=EVERY_ROW)
        assert max(sizes) <= cap < min(program.entry.weight_bytes, program.entry.arena_bytes)


def test_more_tasks_than_one_axis_of_a_grid_holds(limit):
    limit(most_workgroups=100)
    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=EVERY_ROW[:1013])


@pytest.mark.parametrize(
    ("limits", "blamed"),
    [({"allocation_limit": TABLE_BYTES}, "tables.0 needs .* in one piece"), ({"push_bytes": 16}, "push constants")],
)
def test_a_limit_that_cannot_be_met_is_named(limit, calls, limits, blamed):
    limit(**limits)
    with pytest.raises(vyrec.DeviceError, match=blamed):
        SMALL.load("tables", "vulkan")
    assert calls["vkCreateDevice"] == calls["vkDestroyDevice"] == 1


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_a_model_frees_all_that_it_took(tiny, calls, ending):
    model = vyrec.load(tiny, target="vulkan")
    assert not is_all_freed(calls)
    if ending == "close":
        model.close()
    else:
        del model
    assert is_all_freed(calls)


def test_too_little_memory(cli, tiny, limit):
    limit(memory=100_000, extensions=frozenset())
    assert "100.0 kB is available" in failure(cli, "run", tiny, "--target", "vulkan", "--prompt", "a")


@pytest.mark.parametrize(
    ("command", "result", "blamed"),
    [
        ("vkAllocateMemory", vk.ERROR_OUT_OF_DEVICE_MEMORY, "device is out of memory"),
        ("vkQueueSubmit2", vk.ERROR_DEVICE_LOST, "device was lost"),
        ("vkCreateComputePipelines", vk.ERROR_OUT_OF_HOST_MEMORY, "cannot compile"),
    ],
)
def test_a_failing_driver_gives_one_message(cli, tiny, calls, answer, command, result, blamed):
    answer(command, result)
    assert blamed in failure(cli, "run", tiny, "--target", "vulkan", "--prompt", "a")
    assert calls["vkCreateDevice"] == calls["vkDestroyDevice"] == 1


@pytest.mark.parametrize("command", ["vkQueueSubmit2", "vkWaitSemaphores"])
def test_a_lost_device_stays_lost(answer, monkeypatch, command):
    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=[1])
        answer(command, vk.ERROR_DEVICE_LOST)
        for _ in range(2):
            with pytest.raises(vyrec.DeviceError, match="was lost"):
                program.run(tokens=[1])
            monkeypatch.undo()
        assert "was lost" in str(program.executable.failure)


def test_a_device_that_never_answers(answer, monkeypatch):
    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=[1])
        monkeypatch.setattr(queue, "PATIENCE_SECONDS", 0)
        answer("vkWaitSemaphores", vk.TIMEOUT)
        with pytest.raises(vyrec.DeviceError, match="has not answered"):
            program.run(tokens=[1])
        program.executable._queue.is_stuck = False  # It did answer, so it can be freed.


def test_an_interrupted_run_leaves_the_program_usable(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with SMALL.load("tables", "vulkan") as program:
        program.check(tokens=[1])
        monkeypatch.setitem(open_api().commands, "vkWaitSemaphores", interrupt)
        with pytest.raises(KeyboardInterrupt):
            program.run(tokens=[2])
        monkeypatch.undo()
        program.check(tokens=[3])


def test_a_forked_child_is_refused(model):
    if (child := os.fork()) == 0:
        try:
            model.sequence().feed([1])
        except vyrec.DeviceError as error:
            os._exit(0 if "forked" in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_without_a_driver_only_compiling_works(tiny, tmp_path):
    def vyrec_(*arguments):
        environment = os.environ | dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(tmp_path / "none.json"))
        environment["CUDA_VISIBLE_DEVICES"] = ""
        command = [sys.executable, "-m", "vyrec", *arguments]
        return subprocess.run(command, env=environment, input="", capture_output=True, text=True)

    for done in (vyrec_("devices"), vyrec_("run", tiny, "--target", "vulkan")):
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert "No Vulkan device was found" in done.stderr
    assert "vulkan lanes=32" in vyrec_("compile", tiny, "--target", "vulkan", "--emit", "nn").stdout
