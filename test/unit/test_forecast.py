"""`vyrec plan` for another machine, and its forecast. Expected times are counted from the config."""

import json

import pytest
from support.variants import VARIANTS

from vyrec.errors import DeviceError
from vyrec.runtime import machine
from vyrec.runtime.cuda import api
from vyrec.runtime.vulkan import choice
from vyrec.tools import roofline
from vyrec.tools.plan import forecast, step_time
from vyrec.tools.plan.efficiency import Efficiency

GB = 10**9
HIDDEN, WIDTH, EXPERTS, CHOSEN, LAYERS = 1024, 2048, 256, 4, 2
MOE = VARIANTS["granitemoe"] | {"hidden_size": HIDDEN, "intermediate_size": WIDTH, "num_hidden_layers": LAYERS}
MOE |= {"num_attention_heads": 8, "num_key_value_heads": 2}
MOE |= {"num_local_experts": EXPERTS, "num_experts_per_tok": CHOSEN, "max_position_embeddings": 8192}
EXPERT_BYTES = 3 * HIDDEN * WIDTH * 2
ALL_EXPERTS = LAYERS * EXPERTS * EXPERT_BYTES
"""6.4 GB."""
CPU = ("--cores", 8, "--bandwidth", "50GB/s", "--tops", 2)


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "moe.json").write_text(json.dumps(MOE))
    return path


@pytest.fixture
def plan(cli, model, monkeypatch):
    """On a machine with 1 GB free and no GPU's driver, which reads 10 GB a second."""

    def absent(*_):
        raise DeviceError("No driver is installed.")

    monkeypatch.setattr(roofline, "measure_peaks", lambda *_: roofline.Peaks(10e9, 1e12))
    monkeypatch.setattr(machine, "available_memory", lambda: GB)
    monkeypatch.setattr(api, "open_api", absent)
    monkeypatch.setattr(choice, "list_adapters", absent)
    return lambda *arguments: json.loads(cli("plan", model, *arguments, "--json").stdout)


@pytest.fixture
def efficiency(monkeypatch):
    def use(**numbers):
        for module in (step_time, forecast):
            monkeypatch.setattr(module, "efficiency_of", lambda *_: Efficiency(**numbers))

    return use


def origins(made):
    return {name: figure["origin"] for name, figure in made["machine"].items()}


def seconds(made, phase, cause):
    """Of the whole phase."""
    own = made["forecast"][phase]
    return own["shares"].get(cause, 0) * own["tokens"] / own["tokens_per_second"]


def test_more_memory_than_is_here_is_not_capped(plan):
    made = plan("--memory", "192GB")
    assert made["fits"] and made["placement"] is None and made["machine"]["memory"]["value"] == 192 * GB
    assert origins(made) == {"memory": "given", "cores": "measured", "bandwidth": "measured", "arithmetic": "measured"}


def test_given_rates_are_used_and_another_cpu_is_not_measured(plan, efficiency, monkeypatch):
    efficiency(reading=0.9)
    monkeypatch.setattr(roofline, "measure_peaks", None)
    made = plan("--memory", "16GB", "--cores", 64, "--bandwidth", "400GB/s", "--target", "aarch64")
    assert origins(made) == {"memory": "given", "cores": "given", "bandwidth": "given", "arithmetic": "assumed"}
    assert made["speed"]["decode"] == pytest.approx(400 * GB / made["bytes_per_token"]["weights"])
    assert [made["forecast"][phase]["bound"] for phase in ("prefill", "decode")] == ["arithmetic", "bandwidth"]
    assert made["forecast"]["decode"]["tokens_per_second"] < made["speed"]["decode"]


def test_time_is_reading_arithmetic_and_a_cost_for_each_step(plan, efficiency):
    efficiency(reading=0.5, products=0.25, overlap=0, step=1e-3)
    made = plan("--memory", "16GB", *CPU, "--decode", 1, "--prefill", 1024, "--weights", "q8_0")
    assert seconds(made, "decode", "bandwidth") == pytest.approx(made["bytes_per_token"]["weights"] / 25e9, rel=1e-3)
    assert seconds(made, "prefill", "dispatches") == pytest.approx(2e-3)
    # Only a prompt's last token passes through the last layer's experts.
    experts = 1024 * (LAYERS - 1) * CHOSEN * EXPERT_BYTES / 0.5e12
    assert experts < seconds(made, "prefill", "arithmetic") < 1.6 * experts


def test_the_vector_units_bound_what_amx_gains(plan):
    def prefill(target, *more):
        options = ("--memory", "16GB", "--cores", 8, "--bandwidth", "1TB/s", "--weights", "q8_0", "--target", target)
        return plan(*options, *more)["forecast"]["prefill"]["tokens_per_second"]

    assert prefill("avx512-vnni") < prefill("amx") < 1.5 * prefill("avx512-vnni")
    assert prefill("amx", "--tops", 100) == pytest.approx(prefill("amx"), rel=0.05)
    assert prefill("amx", "--tops", 1) == pytest.approx(prefill("avx512-vnni", "--tops", 1), rel=0.1)


def test_a_deep_cache_and_more_sequences_are_read_too(plan, efficiency):
    efficiency(overlap=0)
    alone, deep, four = (
        plan("--memory", "16GB", *CPU, "--decode", 1, *more) for more in ((), ("--depth", 4000), ("--sequences", 4))
    )
    reading = [seconds(made, "decode", "bandwidth") * 50e9 for made in (alone, deep, four)]
    assert reading[1] - reading[0] == pytest.approx(4000 * deep["cache_per_token"], rel=1e-3)
    distinct = EXPERTS * (1 - (1 - CHOSEN / EXPERTS) ** 4)
    assert reading[2] - reading[0] == pytest.approx(LAYERS * (distinct - CHOSEN) * EXPERT_BYTES, rel=1e-3)


def test_what_another_machine_cannot_cache_comes_from_its_disk(plan):
    made = plan("--memory", "4GB", *CPU, "--disk-bandwidth", "500MB/s", "--context", 1024)
    (share,) = made["placement"]["shares"]
    disk = (ALL_EXPERTS + share["device_bytes"] - 4 * GB) * CHOSEN / EXPERTS
    assert made["placement"]["disk_bytes_per_token"] == pytest.approx(disk)
    assert made["forecast"]["decode"]["bound"] == "disk_bandwidth"
    assert seconds(made, "decode", "disk_bandwidth") == pytest.approx(64 * disk / 500e6)


@pytest.mark.parametrize("target", [(), ("--target", "cuda")], ids=["vulkan", "cuda"])
def test_a_gpu_needs_no_driver(plan, target):
    made = plan("--gpu-memory", "24GB", "--gpu-bandwidth", "1TB/s", *target)
    assert origins(made) == {"gpu_memory": "given", "gpu_bandwidth": "given", "gpu_arithmetic": "assumed"}
    assert made["fits"] and made["step_tokens"] == 4096 and ("cuda" if target else "matrix_rows=16") in made["target"]
    assert 0 < made["forecast"]["decode"]["tokens_per_second"] < 1e12 / made["bytes_per_token"]["weights"]


def test_offloaded_experts_are_read_by_the_cpu_and_streamed_for_long_prompts(plan, efficiency):
    efficiency(overlap=0, hand_over=1e-4)
    options = ("--target", "cuda", "--pass", "place-experts{host=0,1 stream_from=256 batch=1024}", "--decode", 1)
    options += ("--gpu-memory", "6GB", "--memory", "64GB", *CPU, "--pcie-bandwidth", "10GB/s")
    short, long = (plan(*options, "--prefill", tokens) for tokens in (100, 1024))
    assert seconds(short, "decode", "bandwidth") == pytest.approx(LAYERS * CHOSEN * EXPERT_BYTES / 50e9, rel=0.05)
    assert seconds(short, "decode", "hand_overs") == pytest.approx(LAYERS * 1e-4)
    assert seconds(short, "prefill", "pcie_bandwidth") == 0 and long["forecast"]["prefill"]["bound"] == "pcie_bandwidth"
    assert seconds(long, "prefill", "pcie_bandwidth") == pytest.approx(ALL_EXPERTS / LAYERS / 10e9, rel=0.01)


def test_a_gpu_may_compute_while_experts_stream(plan, efficiency):
    options = ("--target", "cuda", "--pass", "place-experts{host=0,1 stream_from=256 batch=1024}", "--prefill", 1024)
    options += ("--gpu-memory", "6GB", "--memory", "64GB", *CPU, "--pcie-bandwidth", "10GB/s")
    found = []
    for share in (0, 0.75):
        efficiency(copy_overlap=share)
        found.append([seconds(plan(*options), "prefill", cause) for cause in ("pcie_bandwidth", "gpu_bandwidth")])
    assert found[1] == pytest.approx([found[0][0], found[0][1] / 4]) and all(found[1])


def test_the_cpu_reads_only_the_routes_that_miss_the_hot_experts(plan, efficiency, tmp_path):
    efficiency(overlap=0)
    counts = [1] * (EXPERTS - 16) + [45] * 16  # Three quarters of the routes go to 16 experts.
    (file := tmp_path / "counts.json").write_text(json.dumps({"routing_counts": {"0": counts, "1": counts}}))
    options = ("--target", "cuda", "--gpu-memory", "2GB", "--memory", "64GB", "--context", 512, "--decode", 1, *CPU)
    made = plan(*options, "--routing-counts", file)
    hot = made["placement"]["shares"][0]["hot_experts"]
    cold = (EXPERTS - hot) / sum(counts)
    assert 16 <= hot < EXPERTS / 2
    assert seconds(made, "decode", "bandwidth") == pytest.approx(cold * LAYERS * CHOSEN * EXPERT_BYTES / 50e9, rel=0.05)


def test_mapped_experts_stream_no_faster_than_threads_stage_them(plan):
    options = ("--target", "cuda", "--pass", "place-experts{host=0,1 mapped=0,1 stream_from=256 batch=1024}")
    made = plan(*options, "--gpu-memory", "6GB", "--memory", "64GB", *CPU, "--pcie-bandwidth", "50GB/s")
    assert seconds(made, "prefill", "pcie_bandwidth") == pytest.approx(ALL_EXPERTS / LAYERS / 12e9, rel=0.01)


def test_ranks_add_memory_and_speed_up_only_what_overlaps(plan, efficiency):
    efficiency()
    whole, parted, both = (
        plan(*CPU, "--context", 1024, *more)
        for more in (("--memory", "8GB"), *(("--memory", "4GB", "--ranks", 2, "--sequences", n) for n in (1, 2)))
    )
    assert [share["mapped_bytes"] for share in parted["placement"]["shares"]] == [0, 0]
    one, two, pair = (made["forecast"]["decode"]["tokens_per_second"] for made in (whole, parted, both))
    assert two == pytest.approx(one, rel=0.01) and 1.8 * one < pair <= 2 * one


def test_without_a_driver_or_a_figure_the_note_asks_for_one(plan):
    made = plan("--target", "cuda")
    assert (made["forecast"], made["machine"]) == (None, {}) and "give its --gpu-memory" in made["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("--bandwidth", "80"), 2, "with a unit, such as 80GB/s"),
        (("--pcie-bandwidth", "fast"), 2, "with a unit"),
        (("--tops", "nan"), 2, "trillions of operations"),
        (("--gpu-tflops", 0), 2, "trillions of operations"),
        (("--target", "cpu", "--gpu-bandwidth", "1TB/s"), 1, "the target is a CPU"),
        (("--memory", "16GB", *CPU, "--context", 100, "--depth", 100), 1, "fills the context of 100"),
    ],
)
def test_bad_figures_are_refused(cli, model, arguments, code, message):
    assert message in cli("plan", model, *arguments, code=code).stderr


def test_the_text_names_each_origin_and_cause(cli, model):
    lines = [line.split() for line in cli("plan", model, "--memory", "16GB", "--cores", 8).stdout.splitlines()]
    assert ["bandwidth", "40.0", "GB/s", "assumed"] in lines and ["memory", "16.0", "GB", "given"] in lines
    assert lines[-1][0] == "decode" and lines[-1][3] == "bandwidth,"
