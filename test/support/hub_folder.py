"""Writes a tiny model as a Hugging Face folder."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from support.tensors import random_tensors
from support.variants import VARIANTS

DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
KEPT_AS_THEY_ARE = ("bias", "tid2eid", "_fn", "_base", "_scale", "_sink", ".ape")


def write_hub(folder, variant, *, dtype="f32", shards=1, seed=0, edit=None, **overrides):
    """Write `variant` with `overrides` to its config, and return the folder.

    `edit` may change the dictionary of tensors in place before it is saved.
    """
    folder, config = Path(folder), VARIANTS[variant] | {"torch_dtype": np.dtype(DTYPES[dtype]).name} | overrides
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    tensors = {
        name: values if name.endswith(KEPT_AS_THEY_ARE) else values.astype(DTYPES[dtype])  # As in DeepSeek's files.
        for name, values in random_tensors(config, seed).items()
    }
    if edit:
        edit(tensors)
    files = (
        [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    file_of = {name: files[position % shards] for position, name in enumerate(tensors)}
    for file in files:
        save_file({name: tensors[name] for name in tensors if file_of[name] == file}, folder / file, {"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": file_of}))
    return folder
