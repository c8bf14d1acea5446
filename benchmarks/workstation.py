#!/usr/bin/env python3
"""Time a GPU that leaves routed experts to the CPU against a rival, in alternating rounds.

The rival is that CPU alone. With --trace, from routing.py, the model replays a trained one's routing, and the expert
cache races against whole layers in the same --gpu-memory. Its counts come from other text than is timed.

Without --gpu-memory, all routed experts run on the CPU. With it, vyrec places them. Beside the CPU alone, nvidia-smi
then reports what the process takes of the GPU's memory, with the driver's own part. Exits with 1 if that is over.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from routing import tables_from, write_tables

import vyrec
from vyrec.driver.loading.artifacts import manifest_for
from vyrec.driver.options import Options, size
from vyrec.driver.placement.moe_layers import expert_bytes, routed_layers
from vyrec.driver.placement.routing_counts import write_counts
from vyrec.driver.sources.opening import open_source
from vyrec.runtime.step import step_of

WARMING_TOKENS = 4096


@contextmanager
def gpu_usage() -> Iterator[list[int]]:
    """Once it ends, the list has the bytes in use at each of many moments."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=20"]
    samples: list[int] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher, ThreadPoolExecutor(1) as reader:
        assert watcher.stdout
        readings = (int(line) << 20 for line in watcher.stdout)
        samples.append(next(readings))
        reader.submit(samples.extend, readings)
        try:
            yield samples
        finally:
            watcher.terminate()


def speeds(model: vyrec.Model, prompt: np.ndarray, answer: np.ndarray) -> tuple[float, float]:
    with model.sequence() as sequence:
        started = time.perf_counter()
        sequence.feed(prompt)
        read = time.perf_counter()
        for token in answer:
            sequence.feed([token])
        return len(prompt) / (read - started), len(answer) / (time.perf_counter() - read)


def race(models: dict[str, vyrec.Model], draws: np.ndarray, prefill: int) -> None:
    """The first is the rival, and the first row of tokens warms them up."""
    for model in models.values():
        speeds(model, draws[0, : min(prefill, WARMING_TOKENS)], draws[0, prefill:])
    rounds = [[speeds(model, *np.split(tokens, [prefill])) for model in models.values()] for tokens in draws[1:]]
    device = [*models.values()][-1].device
    print(f"{device.name} and {device.host.threads} threads; {prefill:,} tokens, then {draws.shape[1] - prefill}")
    for phase, measured in zip(("prefill", "decode"), np.transpose(rounds, (2, 1, 0)), strict=True):
        for name, own in zip(models, measured, strict=True):
            ratios = own / measured[0]
            print(
                f"{phase:8}{name:36}{statistics.median(own):9,.1f} tokens/s: "
                f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
            )


def against_cpu(args: argparse.Namespace) -> None:
    context = args.prefill + args.decode
    with vyrec.load(args.model, context=context) as alone:
        layers = ",".join(map(str, sorted(expert_bytes(step_of(alone.manifest)))))
        placing = {"gpu_memory": args.gpu_memory} if args.gpu_memory else {"passes": f"place-experts{{host={layers}}}"}
        with vyrec.load(args.model, target=args.target, context=context, **placing) as together:
            draws = np.random.default_rng(0).integers(alone.vocab_size, size=(1 + args.rounds, context))
            race({"CPU alone": alone, "with the GPU": together}, draws, args.prefill)


def replaying(args: argparse.Namespace, folder: Path) -> tuple[dict[str, Any], np.ndarray]:
    """The options that make the model replay the trace, and the tokens of its later part. It writes the counts."""
    trace, (source, options) = np.load(args.trace), open_source(args.model, Options(), download=False)
    step = step_of(manifest_for(source, options))
    layers, earlier = routed_layers(step), trace["earlier"].shape[1]
    fraction = max(use for each in step.dispatches if each.layer.endswith(".moe") for use in each.cost.weights).fraction
    whole, chosen = np.concatenate([trace["earlier"], trace["later"]], axis=1), round(fraction * max(layers.values()))
    write_tables(
        file := folder / "routing.safetensors", tables := tables_from(whole, int(trace["experts"]), layers, chosen)
    )
    counts = {n: np.bincount(table[:earlier].ravel(), minlength=layers[n]).tolist() for n, table in tables.items()}
    write_counts(folder / "counts.json", counts)
    replay = f'replay-routing{{file="{file}" tokens={whole.shape[1]}}}'
    return {"plugins": Path(__file__).with_name("routing.py"), "passes": replay}, np.arange(earlier, whole.shape[1])


def share_on_gpu(model: vyrec.Model) -> float:
    """Of the routed experts' bytes."""
    step = step_of(model.manifest)
    host = {layer: size for each in model.manifest.offloaded_by(step) for layer, size in expert_bytes(each).items()}
    return expert_bytes(step).total() / sum(({**expert_bytes(step)} | host).values())


def against_layers(args: argparse.Namespace) -> None:
    context, folder = args.prefill + args.decode, Path(args.trace).absolute().with_suffix("")
    folder.mkdir(exist_ok=True)
    options, tokens = replaying(args, folder)
    options |= {"target": args.target, "gpu_memory": args.gpu_memory, "context": context}
    counts = {"routing_counts": folder / "counts.json"}
    rivals = {"whole layers": {}, "fixed cache": counts, "adaptive cache": counts | {"expert_cache": "adaptive"}}
    with ExitStack() as stack:
        models = {name: stack.enter_context(vyrec.load(args.model, **options, **own)) for name, own in rivals.items()}
        named = {f"{name}, {share_on_gpu(model):.1%} on the GPU": model for name, model in models.items()}
        race(named, np.resize(tokens, (1 + args.rounds, context)), args.prefill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--target", default="vulkan")
    parser.add_argument("--gpu-memory", metavar="SIZE")
    parser.add_argument("--trace", metavar="FILE", help="a folder of its name gets the replayed tables and the counts")
    parser.add_argument("--prefill", type=int, default=128)
    parser.add_argument("--decode", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    budget = size("--gpu-memory", args.gpu_memory)
    if args.trace:
        return against_layers(args) if budget else parser.error("--trace needs --gpu-memory")
    if not budget:
        return against_cpu(args)
    with gpu_usage() as samples:
        against_cpu(args)
    print(f"peak GPU memory {(peak := max(samples) - samples[0]) / 1e9:.2f} GB of {budget / 1e9:.2f} GB")
    sys.exit(peak > budget)


if __name__ == "__main__":
    main()
