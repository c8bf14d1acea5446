"""Gets the logits of drafters, over a prompt and over further drafts."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

from support.logits import TOKENS
from vyrec.dialects import nn
from vyrec.dialects.locations import layer_of
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model
from vyrec.reference.interpreter import Interpreter, inputs_at

RECORDED = Path(__file__).with_name("draft_logits.npz")
"""The first `KEPT` of llama.cpp's, for each family. `test/oracle/record_draft_logits.py` makes them."""
KEPT = 12
PROMPT, CHAIN = TOKENS[:66], TOKENS[66:70]
"""MTP reads the prompt, with `CHAIN[0]` as its anchor, and then takes the others as if they were its drafts."""
ANCHORS = (1, 4, 8, 30, 66)
"""DSpark drafts a block from the token at each of these positions."""


def programs_of(files):
    checkpoint = open_checkpoint(files.target)
    programs = build_model(checkpoint, files.kind, files.draft and open_checkpoint(files.draft)).programs
    for program in programs:
        program.verify()
    return [Interpreter(program, checkpoint) for program in programs]


def run(interpreter, start, tokens, **others):
    return interpreter(tokens=tokens, **inputs_at(interpreter.program, start, len(tokens)) | others)


def chained(call, states, prompt=PROMPT):
    """`call` takes a start, tokens and states, and gives each one's logits and state."""
    logits, states = call(0, [*prompt[1:], CHAIN[0]], states)
    rows = [*logits]
    for start, token in enumerate(CHAIN[1:], len(prompt)):
        logits, states = call(start, [token], states[-1:])
        rows += [*logits]
    return np.stack(rows)


def reference_mtp(files, prompt=PROMPT):
    step, mtp = programs_of(files)

    def call(start, tokens, states):
        found = run(mtp, start, tokens, state=states)
        return found["logits"], found["next_state"]

    return chained(call, run(step, 0, prompt)["mtp_state"], prompt)


def block_of(anchor, size=5):
    return {"tokens": [anchor] * size, "known": np.eye(size, 1, dtype=np.float32)}


def in_one_row(found):
    """The logits of each draft of a block, with its confidence before them."""
    confidences = found["confidences"].ravel()
    return np.stack([np.append(own, found[f"logits_{place}"]) for place, own in enumerate(confidences)])


def reference_dspark(files):
    step, dspark = programs_of(files)
    run(step, 0, PROMPT)
    windows = {layer_of(op): step.caches[op] for op in step.program.walk() if isinstance(op, nn.WindowRowsOp)}
    dspark.caches.update(
        {op: windows[layer_of(op)] for op in dspark.program.walk() if isinstance(op, nn.WindowAttentionOp)}
    )
    # From the last back, since each overwrites the rows after its anchor.
    blocks = [in_one_row(run(dspark, start, **block_of(TOKENS[start]), rows=[4])) for start in reversed(ANCHORS)]
    return np.concatenate(blocks[::-1])


def reference_drafts(files):
    return (reference_mtp if files.kind == "mtp" else reference_dspark)(files)


HADAMARD = {"index_head_dim": 64}
FOUR_STREAMS = HADAMARD | {"hc_mult": 4}
DENSE = HADAMARD | {"rms_norm_eps": 1e-6, "index_topk": 128}
AS_IN_LLAMA_CPP = {
    "v3": {"rms_norm_eps": 1e-6},
    "v3.2": DENSE,
    "glm-4.7": {"rms_norm_eps": 1e-6},
    "glm-5.2": DENSE,
    "glm-5.3": FOUR_STREAMS,
    "v4": FOUR_STREAMS,
    "v4-dspark": FOUR_STREAMS | {"sliding_window": 128},
}
"""Changes under which llama.cpp agrees with the publishers' code.

It gives MLA's inner norms the model's epsilon, runs no indexer in the MTP layer of V3.2 and GLM-5.2, and lets the
window of V4's DSpark slide within a block. Its indexers need a Hadamard matrix, and its mHC four streams.
"""


def compiled_mtp(model, prompt=PROMPT):
    with model.sequence() as sequence:

        def call(start, tokens, states):
            found = sequence.call("mtp", {"tokens": tokens, "state": states}, start=start, all_logits=True)
            assert found["best_tokens"][:, 0].tolist() == found["logits"].argmax(1).tolist()
            return found["logits"], found["next_state"]

        return chained(call, sequence.feed(prompt, outputs=["mtp_state"])["mtp_state"], prompt)


def compiled_dspark(model, anchors=ANCHORS):
    blocks = []
    with model.sequence() as sequence:
        for start in anchors:
            sequence.feed(TOKENS[len(sequence) : start])
            blocks.append(in_one_row(found := sequence.call("dspark", block_of(TOKENS[start]))))
            assert found["drafts"].tolist() == blocks[-1][:, 1:].argmax(1).tolist()
    return np.concatenate(blocks)


def compiled_drafts(model):
    return (compiled_mtp if "mtp" in model.programs else compiled_dspark)(model)


def assert_same_logits(model, other, prompt):
    """After the prompt, a token and a few drafts."""
    with model.sequence() as first, other.sequence() as second:
        for tokens, all_logits in ((prompt, False), (CHAIN[:1], False), (CHAIN[1:], True)):
            assert_array_equal(first.feed(tokens, all_logits=all_logits), second.feed(tokens, all_logits=all_logits))


def assert_roughly_equal(found, expected):
    """For rounded activations. A few rows may have chosen other experts, or followed another draft."""
    assert np.median(np.abs(found - expected).max(1)) < 0.03 * np.abs(expected).max()
