"""The index of a Hugging Face folder's safetensors files.

Headers are read here because the `safetensors` library does not tell where in its file a tensor lies.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import StoredTensor
from vyrec.formats.files import DOWNLOAD_AGAIN, check_apart, check_json_size, check_within_file, opened, read_json
from vyrec.formats.multimodal import bare_name
from vyrec.formats.open_files import Version

SINGLE_FILE = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
SHARD_NAME = re.compile(r".+-\d+-of-(?P<count>\d+)\.safetensors")
LENGTH_BYTES = 8
LONGEST_HEADER = 100_000_000  # The format's own limit.
MOST_AXES = 32
DTYPES = {
    4: "F4",
    6: "F6_E2M3 F6_E3M2",
    8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
    16: "U16 I16 F16 BF16",
    32: "U32 I32 F32",
    64: "U64 I64 F64 C64",
}
DTYPE_BITS = {dtype: bits for bits, dtypes in DTYPES.items() for dtype in dtypes.split()}
LAYER = re.compile(r"(?:model\.)?layers\.(\d{1,9})\.")


def predicts_further(name: str, layers: range) -> bool:
    """Whether a tensor is for multi-token prediction, which has a prefix of its own or takes those `layers`."""
    layer = LAYER.match(name := bare_name(name))
    return int(layer[1]) in layers if layer else name.startswith(("mtp.", "model.mtp."))


def index_folder(folder: Path, config: Mapping[str, Any] | None = None) -> dict[str, StoredTensor]:
    """Every tensor of the model in `folder`; none if it has no safetensors files."""
    if (folder / SINGLE_FILE).exists():
        return index_file(folder / SINGLE_FILE)
    if (folder / SHARD_INDEX).exists():
        return index_listed_shards(folder / SHARD_INDEX, config)
    return index_unlisted_shards(folder)


def homes_in(listing: Path, config: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The shard of each tensor: of those shards that the model needs, and of those that hold only its drafter."""
    homes = read_json(listing).get("weight_map")
    if not isinstance(homes, dict) or not all(isinstance(shard, str) for shard in homes.values()):
        raise CheckpointError(f"{listing} has no weight_map from tensor names to file names. {DOWNLOAD_AGAIN}")
    match config:
        case {"num_hidden_layers": int(layers), "num_nextn_predict_layers": int(further)}:
            drafts = range(layers, layers + further)
        case _:
            drafts = range(0)
    needed = {shard for name, shard in homes.items() if not predicts_further(name, drafts)}
    own = {name: shard for name, shard in homes.items() if shard in needed}
    return own, {name: shard for name, shard in homes.items() if shard not in needed}


def index_listed_shards(listing: Path, config: Mapping[str, Any] | None = None) -> dict[str, StoredTensor]:
    needed, drafts = homes_in(listing, config or {})
    tensors = index_homes(listing, needed)
    with suppress(CheckpointError):  # A model runs without its drafter.
        tensors |= index_homes(listing, drafts)
    return tensors


def index_homes(listing: Path, homes: Mapping[str, str]) -> dict[str, StoredTensor]:
    shards: dict[str, dict[str, StoredTensor]] = {}
    for name, shard in homes.items():
        if shard not in shards:
            if Path(shard).name != shard:
                raise CheckpointError(f"{listing} puts {name} in {shard}. Shards must lie beside their index.")
            if not os.path.exists(path := listing.parent / shard):
                raise CheckpointError(f"{path} is missing, and {listing.name} puts {name} in it. Download that shard.")
            shards[shard] = index_file(path)
        if name not in shards[shard]:
            raise CheckpointError(
                f"{listing.parent / shard} lacks {name}, which {listing.name} puts in it. "
                "Use an index and shards from the same revision of the model."
            )
    return {name: shards[shard][name] for name, shard in homes.items()}


def index_unlisted_shards(folder: Path) -> dict[str, StoredTensor]:
    paths = sorted(folder.glob("[!.]*.safetensors"))
    tensors: dict[str, StoredTensor] = {}
    for path in paths:
        if (shard := SHARD_NAME.fullmatch(path.name)) and len(paths) < int(shard["count"]):
            raise CheckpointError(f"{folder} has {len(paths)} of {int(shard['count'])} shards. Download the others.")
        for name, tensor in index_file(path).items():
            if tensors.setdefault(name, tensor) is not tensor:
                raise CheckpointError(
                    f"{folder}: {name} is in both {tensors[name].file.name} and {path.name}. "
                    "Keep one set of weights in the folder."
                )
    return tensors


def index_file(path: Path) -> dict[str, StoredTensor]:
    with opened(path) as data:
        start = header_end(path, data[:LENGTH_BYTES], len(data))
        return index_header(path, data[LENGTH_BYTES:start], len(data), data.version)


def header_end(path: Path, opening: bytes, file_size: int) -> int:
    length = int.from_bytes(opening[:LENGTH_BYTES], "little")
    if length > LONGEST_HEADER or LENGTH_BYTES + length > file_size:
        raise CheckpointError(
            f"{path} claims a safetensors header of {length:,} bytes, in a file of {file_size:,}. {DOWNLOAD_AGAIN}"
        )
    return LENGTH_BYTES + length


def index_header(path: Path, content: bytes, file_size: int, version: Version | None = None) -> dict[str, StoredTensor]:
    try:
        check_json_size(text := content.decode(), path)
        header = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path}: the header is not valid JSON: {error}. {DOWNLOAD_AGAIN}") from error
    if not isinstance(header, dict):
        raise CheckpointError(f"{path}: the header is not a JSON object. {DOWNLOAD_AGAIN}")
    header.pop("__metadata__", None)
    start = LENGTH_BYTES + len(content)
    tensors = {name: locate(path, name, entry, start, file_size, version) for name, entry in header.items()}
    check_apart(path, ((*entry["data_offsets"], name) for name, entry in header.items()))
    return tensors


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it lists {key} twice")
    return entries


def locate(path: Path, name: str, entry: Any, start: int, file_size: int, version: Version | None) -> StoredTensor:
    """The tensor that a header's `entry` describes. Its offsets count from `start`."""
    match entry:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [begin, end]} if are_sizes(shape, begin, end):
            if (bits := DTYPE_BITS.get(dtype)) and math.prod(shape) * bits != 8 * (end - begin):
                raise CheckpointError(
                    f"{path}: {name} takes {end - begin:,} bytes, which does not fit {dtype} of shape {shape}. "
                    f"{DOWNLOAD_AGAIN}"
                )
            check_within_file(path, name, start + end, file_size)
            # The size of an unknown dtype went unchecked, so its name must not pass for that of a format.
            encoding = dtype.lower() if bits else f"dtype {dtype:.32}"
            return StoredTensor(name, path, start + begin, tuple(shape), encoding, version)
    raise CheckpointError(f"{path}: {name} has no valid dtype, shape and data_offsets. {DOWNLOAD_AGAIN}")


def are_sizes(shape: list[Any], *offsets: Any) -> bool:
    return len(shape) <= MOST_AXES and all(type(number) is int and 0 <= number < 2**64 for number in (*shape, *offsets))
