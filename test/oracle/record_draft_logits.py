"""Record llama.cpp's draft logits for the tiny models of `support/drafter_files.py`. It needs llama-cpp-python.

    PYTHONPATH=test python test/oracle/record_draft_logits.py

llama.cpp runs the target too, so the states and taps that its drafters read are its own.
"""

import ctypes
import tempfile
from pathlib import Path

import llama_cpp as cpp
import numpy as np
from support.draft_logits import ANCHORS, AS_IN_LLAMA_CPP, KEPT, PROMPT, RECORDED, chained
from support.drafter_files import FAMILIES, write_drafted
from support.logits import TOKENS

from vyrec.formats.sources import open_checkpoint

F32, MTP_CONTEXT = 0, 1


def load(path):
    options = cpp.llama_model_default_params()
    options.load_mtp = True
    assert (model := cpp.llama_model_load_from_file(bytes(path), options))
    return model


def context_of(model, **settings):
    """With a float32 KV cache, and without flash attention, which rounds."""
    options = cpp.llama_context_default_params()
    options.n_threads = options.n_threads_batch = 1
    options.type_k = options.type_v = F32
    options.n_ctx, options.flash_attn_type = 512, cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
    for name, value in settings.items():
        setattr(options, name, value)
    assert (context := cpp.llama_init_from_model(model, options))
    return context


def as_embedding(row):
    return cpp.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, len(row))


def decode(context, start, tokens=None, rows=None):
    """`rows` are the states of `tokens` or, without those, the input itself."""
    batch = cpp.llama_batch_ext_init(context)
    for index in range(len(tokens or rows)):
        if tokens:
            cpp.llama_batch_ext_add_token(batch, 0, tokens[index])
            cpp.llama_batch_ext_set_output_logits(batch, index, True)
            assert rows is None or cpp.llama_batch_ext_set_embd_state(batch, index, as_embedding(rows[index]))
        else:
            assert cpp.llama_batch_ext_add_embd(batch, 0, as_embedding(rows[index])) == index
        cpp.llama_batch_ext_set_pos(batch, index, (cpp.llama_pos * 4)(*[start + index] * 3, 0))
    assert cpp.llama_process(context, cpp.LLAMA_PROCESS_TYPE_DECODE, batch) == 0
    cpp.llama_batch_ext_free(batch)


def rows_of(getter, context, count, width):
    return np.stack([np.ctypeslib.as_array(getter(context, row), (width,)).copy() for row in range(count)])


def mtp_logits(files):
    model = load(files.target)
    target, width = context_of(model), cpp.llama_model_n_embd_out(model)
    mtp = context_of(load(files.draft) if files.draft else model, ctx_type=MTP_CONTEXT, ctx_other=target)

    def call(context, start, tokens, states=None):
        decode(context, start, tokens, states)
        logits = rows_of(cpp.llama_get_logits_ith, context, len(tokens), KEPT)
        return logits, rows_of(cpp.llama_get_embeddings_nextn_ith, context, len(tokens), width)

    cpp.llama_set_embeddings_nextn(target, True, False)
    cpp.llama_set_embeddings_nextn(mtp, True, True)
    return chained(lambda *given: call(mtp, *given), call(target, 0, PROMPT)[1])


def dspark_logits(files):
    model, keys = load(files.target), open_checkpoint(files.draft).metadata
    target, shape = context_of(model), (len(PROMPT), keys["dflash.embedding_length"])
    for layer in keys["dflash.target_layers"]:
        cpp.llama_set_embeddings_layer_inp(target, layer, True)
    decode(target, 0, PROMPT)
    inputs = (cpp.llama_get_embeddings_layer_inp(target, layer) for layer in keys["dflash.target_layers"])
    taps, blocks = np.concatenate([np.ctypeslib.as_array(each, shape) for each in inputs], 1), []
    for start in ANCHORS:
        dspark, size = context_of(load(files.draft), ctx_other=target), keys["dflash.block_size"]
        cpp.llama_set_embeddings_nextn(dspark, True, True)
        cpp.llama_set_causal_attn(dspark, False)
        decode(dspark, 0, rows=taps[:start])
        decode(dspark, start, [TOKENS[start], *[keys["tokenizer.ggml.mask_token_id"]] * (size - 1)])
        confidences = rows_of(cpp.llama_get_embeddings_nextn_ith, dspark, size, 1)
        blocks.append(np.concatenate([confidences, rows_of(cpp.llama_get_logits_ith, dspark, size, KEPT - 1)], 1))
    return np.concatenate(blocks)


def recorded(family):
    with tempfile.TemporaryDirectory() as folder:
        files = write_drafted(Path(folder), family, "gguf", **AS_IN_LLAMA_CPP.get(family, {}))
        return (mtp_logits if files.kind == "mtp" else dspark_logits)(files)


if __name__ == "__main__":
    cpp.llama_backend_init()
    np.savez(RECORDED, **{family: recorded(family) for family in FAMILIES})
