"""What a user types, with `--target cuda`."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal
from support import write_hub
from support.logits import TOKENS, assert_close, reference_logits
from support.placing import budget_for, in_pieces

import vyrec
from vyrec.driver.placement.residency import Residency
from vyrec.runtime.gpu import device
from vyrec.runtime.step import step_of
from vyrec.tools import microbenchmarks, roofline

GREEDY = "--raw", "--prompt", "Hi", "--temperature", 0, "--max-tokens", 6


@pytest.fixture(scope="module")
def model(adapter, tiny):
    with vyrec.load(tiny, target="cuda") as model:
        yield model


@pytest.fixture
def short_measures(monkeypatch):
    monkeypatch.setattr(microbenchmarks, "STEPS", 4)
    monkeypatch.setattr(roofline, "DATA_BYTES", 1 << 18)


def test_devices_prints_a_profile_that_compiles(cli, adapter, tiny):
    lines = cli("devices").stdout.splitlines()
    heading = lines[lines.index(f"   {adapter.profile}") - 1]
    assert heading.startswith(f"{adapter.number}: {adapter.name}") and "the default" in heading
    printed = {
        cli("compile", tiny, "--emit", "nn", "--target", *arguments).stdout
        for arguments in ([adapter.profile], ["cuda"], ["cuda", "--device", adapter.name])
    }
    assert len(printed) == 1 and f"cuda sm={adapter.sm} " in printed.pop()


def test_an_artifact_runs_as_its_source_does(cli, adapter, tiny, model):
    assert f"the profile of {adapter.name}" in cli("compile", tiny, "--target", "cuda", "-o", "gpu.vyrec").stdout
    expected = "".join(model.generate("Hi", temperature=0, max_tokens=6)) + "\n"
    for options in ([], ["--device", adapter.number], ["--gpu-memory", "1GB"]):
        assert cli("run", "gpu.vyrec", *GREEDY, *options).stdout == expected


def test_a_device_may_be_chosen_for_text_that_names_cuda(cli, adapter, tiny):
    Path("model.mlir").write_text(text := cli("compile", tiny, "--target", "cuda", "--emit", "nn").stdout)
    assert cli("compile", "model.mlir", "--device", adapter.number, "--emit", "nn").stdout == text


def test_the_graph_gives_the_bits_of_the_persistent_kernel(tiny, model, calls):
    with vyrec.load(tiny, target="cuda", disable_passes="generate-persistent-kernel") as graph:
        found = in_pieces(graph, TOKENS)
    assert not calls["persistent"]
    with vyrec.load(tiny, target="cuda") as persistent:
        assert_array_equal(in_pieces(persistent, TOKENS), found)
    assert calls["persistent"]


def test_a_decode_step_is_one_launch_of_the_same_graph(model, calls):
    with model.sequence() as sequence:
        for token in range(4):
            sequence.feed([token])
        calls.clear()
        for token in range(10):
            sequence.feed([token])
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernelEx"], calls["cuStreamBeginCapture_v2"]) == (10, 0, 0)


def test_bench_gives_each_kernel_its_time(cli, adapter, tiny, short_measures):
    sizes = "--prefill", 20, "--decode", 2, "--rounds", 1, "--depth", 5, "--trace", "trace.json"
    report = json.loads(cli("bench", tiny, "--target", "cuda", "--profile", "--json", *sizes).stdout)
    assert report["device"] == adapter.name and min(report["limits"].values()) > 0
    for phase in (report["prefill"], report["decode"]):
        assert phase["tokens_per_second"] > 0 and sum(phase["kernels"].values()) == pytest.approx(1)
        assert len(phase["kernels"]) > 5 and min(phase["kernel_microseconds"].values()) > 0
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    traced = sum(event["dur"] for event in events if "dispatch" in event["args"])
    prefill, decode = (sum(report[phase]["kernel_microseconds"].values()) for phase in ("prefill", "decode"))
    assert traced == pytest.approx(prefill + 2 * decode)


def test_a_profile_changes_no_bits(model):
    expected = in_pieces(model, TOKENS)
    with model.profiling() as ticks:
        assert_array_equal(in_pieces(model, TOKENS), expected)
    assert ticks.any()


def test_plan_measures_the_device(cli, tiny, short_measures):
    plan = json.loads(cli("plan", tiny, "--target", "cuda", "--json").stdout)
    assert plan["fits"] and not plan["notes"]
    assert not json.loads(cli("plan", tiny, "--target", "cuda", "--gpu-memory", "100kB", "--json").stdout)["fits"]


def test_experts_that_exceed_a_budget_run_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "DRIVER_BYTES", 0)
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    options = {"target": "cuda", "precision": "exact", "context": 256}
    with vyrec.load(source, gpu_memory=budget_for(source, 1, **options), **options) as model:
        assert Residency.of(model.manifest, step_of(model.manifest)).host_layers == [0]
        assert_close(in_pieces(model, TOKENS), reference_logits(source, TOKENS))


def test_check_raises_no_alarm(cli, tiny):
    cli("check", tiny, "--target", "cuda")


def test_a_closed_model_has_freed_all_that_it_took(tiny, calls):
    with vyrec.load(tiny, target="cuda") as model, model.profiling():
        in_pieces(model, TOKENS)
    pairs = {
        "cuMemAlloc_v2": "cuMemFree_v2",
        "cuMemHostAlloc": "cuMemFreeHost",
        "cuModuleLoadDataEx": "cuModuleUnload",
        "cuGraphInstantiateWithFlags": "cuGraphExecDestroy",
        "cuEventCreate": "cuEventDestroy_v2",
        "cuStreamCreate": "cuStreamDestroy_v2",
    }
    assert all(calls[make] == calls[destroy] > 0 for make, destroy in pairs.items()), calls
