#!/usr/bin/env python3
"""Time vyrec beside llama.cpp on one GGUF file, and both against this machine's limits.

The engines take turns on the same random tokens, so a noisy machine slows both; figures are medians over
the rounds. Their logits are compared, so that a wrong result cannot win. Needs gguf and llama-cpp-python,
built for this machine (see README.md).
"""

import argparse
import ctypes
import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as cpp
import numpy as np
from turns import LEAST_AGREEMENT, Sequence, settle, timed

import vyrec
from vyrec.runtime.devices import open_device
from vyrec.targets import from_text
from vyrec.tools.roofline import measure_peaks

BATCH = 512
IGNORE_LOG = cpp.llama_log_callback(lambda level, text, data: None)


class LlamaCpp:
    """llama.cpp as llama-bench runs it, behind the interface of a vyrec sequence."""

    def __init__(self, path: Path, context: int, threads: int, repack: bool = True) -> None:
        """Without `repack`, as with its --no-repack, all weights stay in the mapped file."""
        cpp.llama_log_set(IGNORE_LOG, None)
        cpp.llama_backend_init()
        loading = cpp.llama_model_default_params()
        loading.use_extra_bufts &= repack
        model = cpp.llama_model_load_from_file(bytes(path), loading)
        if not model:
            sys.exit(f"llama.cpp cannot load {path}")
        options = cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = context, BATCH, BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED
        options.swa_full = False
        self.context = cpp.llama_init_from_model(model, options)
        self.vocab = cpp.llama_vocab_n_tokens(cpp.llama_model_get_vocab(model))
        self.saved: dict[int, Any] = {0: None}

    def feed(self, tokens: list[int]) -> np.ndarray:
        for start in range(0, len(tokens), BATCH):
            piece = tokens[start : start + BATCH]
            ids = (cpp.llama_token * len(piece))(*piece)
            if status := cpp.llama_decode(self.context, cpp.llama_batch_get_one(ids, len(piece))):
                sys.exit(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(cpp.llama_get_logits_ith(self.context, -1), (self.vocab,)).copy()

    def truncate(self, length: int) -> None:
        """V4's cache cannot rewind, so the first call for a length saves the state and later ones restore it."""
        if length not in self.saved:
            size = cpp.llama_state_seq_get_size(self.context, 0)
            self.saved[length] = (ctypes.c_uint8 * size)()
            cpp.llama_state_seq_get_data(self.context, self.saved[length], size, 0)
        cpp.llama_memory_clear(cpp.llama_get_memory(self.context), False)
        if (state := self.saved[length]) and not cpp.llama_state_seq_set_data(self.context, state, len(state), 0):
            sys.exit("llama.cpp could not restore its cache")


def token_cost(path: Path) -> tuple[float, dict[float, float]]:
    """Weight bytes that a decoded token reads, and a prefilled token's operations on weights of each size in bits."""
    file = gguf.GGUFReader(path)
    keys = {name.partition(".")[2]: field for name, field in file.fields.items()}
    head = "output.weight" if any(t.name == "output.weight" for t in file.tensors) else "token_embd.weight"
    size, operations = 0.0, defaultdict[float, float](float)
    for tensor in file.tensors:
        if tensor.name == head:
            size += tensor.n_bytes
        elif not tensor.name.endswith("token_embd.weight") and "tid2eid" not in tensor.name:
            routed = "_exps." in tensor.name
            share = keys["expert_used_count"].contents() / keys["expert_count"].contents() if routed else 1.0
            size += share * tensor.n_bytes
            operations[8 * tensor.n_bytes / tensor.n_elements] += 2 * share * tensor.n_elements
    return size, operations


def limits(args: argparse.Namespace) -> dict[str, float]:
    """In tokens a second, from the peaks that `vyrec bench` measures."""
    (size, operations), target = token_cost(args.model), from_text(args.target)
    peaks = measure_peaks(target, open_device(target, args.threads), round(size))
    prefill = sum(count / peaks.products(bits) for bits, count in operations.items())
    return {"prefill": 1 / prefill, "decode": peaks.bandwidth / size}


def race(args: argparse.Namespace) -> dict[str, Any]:
    context = args.depth + max(args.prefill, args.decode)
    peer = LlamaCpp(args.model, context, args.threads)
    engines: dict[str, Sequence] = {"llama.cpp": peer}
    if not args.peer_only:
        engines["vyrec"] = vyrec.load(args.model, target=args.target, context=context, threads=args.threads).sequence()
    rng = np.random.default_rng(args.seed)

    def draw(*shape: int) -> Any:
        return rng.integers(peer.vocab, size=shape).tolist()

    history, warm_up = draw(args.depth), draw(args.prefill)
    for sequence in engines.values():
        if history:
            sequence.feed(history)
        sequence.truncate(args.depth)
        sequence.feed(warm_up)
    speeds: dict[str, dict[str, list[float]]] = {"prefill": {}, "decode": {}}
    agreement: dict[str, list[float]] = {"prefill": [], "decode": []}
    for number in range(args.rounds):
        for phase, steps in (("prefill", draw(1, args.prefill)), ("decode", draw(args.decode, 1))):
            outputs = []
            for name in sorted(engines, reverse=number % 2 == 1):
                speed, logits = timed(engines[name], args.depth, steps)
                speeds[phase].setdefault(name, []).append(speed)
                outputs.append(logits)
            agreement[phase] += [np.corrcoef(a, b)[0, 1] for a, b in zip(outputs[0], outputs[-1], strict=True)]
    settle()
    result = {}
    for phase, limit in limits(args).items():
        rounds = {name: np.array(values) for name, values in speeds[phase].items()} | {"limit": limit}
        ours = rounds.get("vyrec", rounds["llama.cpp"])
        rounds |= {"ratio": ours / rounds["llama.cpp"], "share": ours / rounds["limit"], "agreement": agreement[phase]}
        result[phase] = {name: float(np.median(values)) for name, values in rounds.items()}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--prefill", type=int, default=512, help="tokens in the timed prompt")
    parser.add_argument("--decode", type=int, default=64, help="tokens fed one at a time")
    parser.add_argument("--depth", type=int, default=0, help="tokens already in the cache")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--target", default="cpu", help="vyrec's target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peer-only", action="store_true", help="time llama.cpp alone")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    result = race(args)
    if args.json:
        print(json.dumps(result))
    else:
        for phase, row in result.items():
            speeds = ", ".join(f"{name} {row[name]:.1f}" for name in ("vyrec", "llama.cpp", "limit") if name in row)
            print(f"{phase}: {speeds} tokens/s; {row['ratio']:.2f}x llama.cpp, {row['share']:.0%} of the limit")
    for phase, row in result.items():
        if not row["agreement"] >= LEAST_AGREEMENT:
            sys.exit(f"the engines' {phase} logits disagree: correlation {row['agreement']:.3f}")


if __name__ == "__main__":
    main()
