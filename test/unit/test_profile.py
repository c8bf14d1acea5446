"""`vyrec bench --profile`, `--trace` and `--sequences`. Expected work is counted from the config."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from support import write_gguf

import vyrec
from vyrec.cli.bench import show
from vyrec.runtime.manifest import KvRead
from vyrec.runtime.timeline import Timeline
from vyrec.targets.cpu import host
from vyrec.tools.bench import benchmark
from vyrec.tools.bench.profile import rows_read
from vyrec.tools.roofline import Peaks

PEAKS = Peaks(1e9, 8e9, 2e9, 4e9)
ONE_MOE_LAYER = {"format": "q4_k", "num_hidden_layers": 1, "first_k_dense_replace": 0}


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(benchmark, "measure_peaks", lambda *_: PEAKS)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = write_gguf(tmp_path_factory.mktemp("profile") / "model.gguf", "v3", **ONE_MOE_LAYER)
    with vyrec.load(path, threads=3, context=1024) as model:
        yield model


def measure(model, **options):
    return benchmark.measure(model, **{"prefill": 20, "decode": 2, "rounds": 1, "profile": True} | options)


def setting(model, key):
    return model.checkpoint.metadata[f"deepseek2.{key}"]


def kernel(phase, start):
    (found,) = (profile for name, profile in phase.profile.items() if name.startswith(start))
    return found


def test_attention_costs_follow_the_depth_across_steps(model):
    report = measure(model, prefill=560, depth=70, sequences=3)
    heads, latent = setting(model, "attention.head_count"), setting(model, "attention.kv_lora_rank")
    key = latent + setting(model, "rope.dimension_count")
    prefill = kernel(report.prefill, ("attention_a8", "attention_f32"))
    decode = kernel(report.decode, "attention_splits")
    # With only AVX2, the norm's gain is fused in too. A position more would add three times this margin.
    assert prefill.operations == pytest.approx(sum(range(71, 631)) * 2 * heads * (key + latent), rel=1e-3)
    assert decode.operations == 3 * 71.5 * 2 * heads * (key + latent)
    assert decode.bytes - kernel(measure(model, sequences=3).decode, "attention_splits").bytes == 3 * 70 * 2 * key
    peak = PEAKS.peak("bf16" if host().has_bf16_dot or host().has_int16_dot else "f32")
    assert (prefill.bound, prefill.limit) == ("arithmetic", peak)
    assert prefill.share_of_limit == pytest.approx(prefill.operations / prefill.microseconds / peak * 1e6)
    assert report.decode.tokens == 6


def test_a_batch_reads_every_expert_once_and_a_token_its_own(model):
    report, batch, tensors = measure(model), measure(model, sequences=200), model.checkpoint.tensors
    (down,) = (d for d in model.manifest.programs["step"].dispatches if is_down(d))
    experts, hidden, width = tensors["blk.0.ffn_down_exps.weight"].shape
    chosen, size = setting(model, "expert_used_count"), down.cost.weights[0].size
    many, decode = batch.decode.profile[down.kernel], report.decode.profile[down.kernel]
    assert many.operations == 200 * decode.operations == 200 * 2 * chosen * hidden * width
    assert many.bytes == pytest.approx(size + 200 * down.cost.row_bytes, abs=1)
    assert report.decode.limit < batch.decode.limit < 200 * report.decode.limit
    assert decode.bytes == pytest.approx(size * chosen / experts + down.cost.row_bytes, abs=1)
    assert decode.limit == (PEAKS.bytes_per_second if decode.bound == "memory" else PEAKS.operations_per_second)
    head = max(report.decode.profile, key=lambda name: "head_matmul" in name)
    assert report.prefill.profile[head].operations == 2 * model.vocab_size * hidden


def is_down(dispatch):
    return "moe" in dispatch.layer and len(dispatch.cost.weights) == 1 and dispatch.cost.weights[0].fraction < 1


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (KvRead(1, 1, None, False, 0), (101 + 102 + 103, 103)),
        (KvRead(1, 1, 8, True, 0), (24, 10)),
        (KvRead(1, 1, 8, False, 0), (24, 24)),
        (KvRead(1, 2, 40, False, 0), (120, 51)),
        (KvRead(1, 1, 4, True, 0, every=2), (4, 4)),
        (KvRead(1, 1, 128, True, 0, every=128), (0, 0)),
        (KvRead(1, 1, None, False, 0, beyond=102), (103, 103)),
    ],
)
def test_rows_of_windows_blocks_and_choices(read, expected):
    assert rows_read(read, range(100, 103)) == expected


def test_a_trace_agrees_with_the_profile_and_no_worker_overlaps_itself(model, tmp_path):
    report = measure(model, trace=tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert list(names.values()) == ["steps", "worker 0", "worker 1", "worker 2"]
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        tracks[names[event["tid"]]].append((round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)))
    assert all(end <= start for spans in tracks.values() for (_, end), (start, _) in pairwise(spans))
    steps, shares = tracks.pop("steps"), [span for spans in tracks.values() for span in spans]
    assert len(steps) == 3 and all(any(a <= start <= end <= b for a, b in steps) for start, end in shares)
    prefill, decode = (sum(k.microseconds for k in p.profile.values()) for p in (report.prefill, report.decode))
    assert sum(end - start for start, end in shares) == pytest.approx(3000 * (prefill + 2 * decode), rel=0.01)
    assert report.prefill.other_microseconds > 0


def test_a_timeline_is_bounded_and_recorded_only_when_asked(model):
    with model.sequence() as sequence:
        with model.profiling(whole := Timeline()):
            sequence.feed([1])
        with model.profiling(cut := Timeline(room=5)):
            sequence.feed([1])
            sequence.feed([1])
        sequence.feed([1])
    assert [len(call.spans) for call in cut.calls] == [5, 0]
    # Each dispatch has a span, and more if workers happen to share it.
    assert cut.dropped >= 2 * len(set(whole.calls[0].spans[:, 1])) - 5 > 0 and not whole.dropped


def test_code_of_format_1_gives_shares_but_no_trace(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_gguf(tmp_path / "model.gguf", "v3", **ONE_MOE_LAYER)
    bench = "bench", Path(__file__).parents[1] / "releases/1/avx2", "--prefill", 2, "--decode", 1
    assert "artifact format 1" in cli(*bench, "--trace", "trace.json", code=1).stderr
    assert "no folder" in cli(*bench, "--trace", "nowhere/trace.json", code=1).stderr
    decode = json.loads(cli(*bench, "--profile", "--json", "--sequences", 2).stdout)["decode"]
    assert decode["kernels"] and decode["profile"] is None


@pytest.mark.parametrize(
    ("target", "products"),
    [
        ("vulkan lanes=32", "8-bit"),
        ("vulkan matrix_rows=16 matrix_columns=16 matrix_depth=16", "float16"),
        ("cuda sm=86", "float16"),
    ],
)
def test_the_arithmetic_peak_is_named_for_what_was_timed(model, target, products):
    report = replace(measure(model, profile=False), target=target)
    assert f"8 billion {products} operations a second" in show(report)
