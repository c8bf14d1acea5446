"""Stores a float32 checkpoint again, with other values and in a drawn format."""

import json
import re
import shutil

import gguf
import numpy as np
from safetensors.numpy import load_file

from support.gguf_file import encode
from support.gguf_shards import split_gguf
from support.hub_folder import DTYPES, KEPT_AS_THEY_ARE
from support.packed import Integers, Nvfp4, write_packed
from support.scaled import save, write_scaled
from support.tensors import generator
from vyrec.formats.catalogue import FORMATS, WEIGHT_FORMATS
from vyrec.formats.safetensors.schemes import READERS

GGUF_FORMATS = (*WEIGHT_FORMATS, "f8_e4m3")
HUB_FORMATS = (*DTYPES, *READERS, "fp4")
"""A dtype, a `quant_method`, or FP8 with experts in FP4."""
UNMAPPABLE = ("awq", "gptq")
"""Their experts cannot be read in place."""
PROJECTION = re.compile(r"(?<!weights)(_proj(_with_mqa)?|\.w[123]|\.wq_[ab]|attn\.wkv|\.wo_b)\.weight$").search


def block_of(format):
    return FORMATS[format].weights if format in GGUF_FORMATS else 1 if format == "fp8" else 32


def varied(seed, name, values):
    """Each matrix gets other signs, which keeps its size."""
    if values.ndim < 2 or values.dtype.kind != "f":
        return values
    return values * generator(seed, name).choice(np.float32([-1, 1]), values.shape)


def store_gguf(source, folder, formats, seed, draw):
    """Each matrix is in one of the `formats`."""
    reader, path = gguf.GGUFReader(source), folder / source.name
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        values, format = varied(seed, tensor.name, np.array(tensor.data)), draw.choice(formats)
        is_kept = re.search("conv1d|engram_gate", tensor.name)
        data, kind = encode(generator(seed, tensor.name), tensor.name, values, "f32" if is_kept else format)
        writer.add_tensor(tensor.name, data.view(np.int8), raw_shape=values.shape, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    is_known = not {"q2_0", "f8_e4m3"} & set(formats)  # To the gguf package, which splits the file.
    if is_known and source.name == "model.gguf" and draw.random() < 0.1 and "deepseek41" not in writer.arch:
        return split_gguf(path, folder / "shards" / source.name, tensors_each=9)[0], path
    return path, path


def draw_packer(draw, method, placement):
    """One that the pass `placement` does not refuse."""
    if method == "modelopt" or (method == "compressed-tensors" and draw.random() < 0.3):
        return Nvfp4(method)
    if method == "awq":
        return Integers(method, group=draw.choice([32, 32, 64, 128]))
    group, is_gptq = draw.choice([32, 32, 64, 128, -1]), method == "gptq"
    return Integers(
        draw.choice(["gptq", "gptq_v2"]) if is_gptq else method,
        bits=draw.choice([4, 4, 8]),
        group=group,
        symmetric=draw.random() < 0.5 or "mapped=" in placement,
        act_order=group > 0 and draw.random() < 0.3 and not re.search("mapped=|hot=", placement),
        scales="f16" if is_gptq else draw.choice(["f16", "bf16"]),
    )


def store_hub(source, folder, format, seed, draw, placement):
    config = json.loads((source / "config.json").read_text())
    if "quantization_config" in config:
        return [shutil.copytree(source, folder / "model")] * 2
    tensors = {name: varied(seed, name, values) for name, values in load_file(source / "model.safetensors").items()}

    def is_chosen(name, rows=1, columns=1):
        if not PROJECTION(name) or re.search(r"indexer|eh_proj|[eh]_proj\.weight$(?<!gate_proj\.weight)|head\.", name):
            return False
        return tensors[name].shape[0] % rows == tensors[name].shape[1] % columns == 0

    if format in ("fp8", "fp4"):
        is_fp4 = format == "fp4"
        return write_scaled(
            folder,
            config,
            tensors,
            is_chosen,
            block=(32, 32) if is_fp4 else draw.choice([(128, 128), (32, 32), (12, 32)]),
            scale_format="f8_e8m0" if is_fp4 else "f32",
            fp4=lambda name: is_fp4 and ".experts." in name,
        )
    if format in READERS:
        packer = draw_packer(draw, format, placement)
        unit = 1 if format in ("modelopt", "compressed-tensors") else 8, max(getattr(packer, "group", 16), 32)
        return write_packed(folder, config, tensors, packer, chosen=lambda name: is_chosen(name, *unit))
    (path := folder / "model").mkdir()
    shutil.copy(source / "config.json", path)
    narrow = {
        name: each.astype(DTYPES[format]) for name, each in tensors.items() if not name.endswith(KEPT_AS_THEY_ARE)
    }
    save(path / "model.safetensors", tensors | narrow)
    return path, path


def store(source, folder, formats, seed, draw, placement=""):
    """The checkpoint, and one with equal values for the reference. `seed` changes only the values."""
    if source.is_dir():
        return store_hub(source, folder, formats[0], seed, draw, placement)
    return store_gguf(source, folder, formats, seed, draw)
