"""A GGUF model that is split into shards. The first holds the metadata, and each its own tensor index."""

import re
from collections.abc import Callable
from pathlib import Path

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint, StoredTensor

SHARD_NAME = re.compile(r"(?P<stem>.+)-(?P<number>\d{5})-of-(?P<count>\d{5})(?P<suffix>\.gguf)", re.IGNORECASE)
ONE_SPLIT = "Use shards that were written together."


def shard_names(name: str) -> list[str]:
    """The names of all files of the model that has a file called `name`, in order."""
    if not (shard := SHARD_NAME.fullmatch(name)) or not 1 <= int(shard["number"]) <= int(shard["count"]):
        return [name]
    numbers = range(1, int(shard["count"]) + 1)
    return [f"{shard['stem']}-{number:05}-of-{shard['count']}{shard['suffix']}" for number in numbers]


def join_shards(named: Checkpoint, read: Callable[[Path], Checkpoint], exists: Callable[[Path], bool]) -> Checkpoint:
    """The whole model of which `named` is one file."""
    paths = [named.path.with_name(name) for name in shard_names(named.path.name)]
    count = named.metadata.get("split.count", 0)
    if not isinstance(count, int) or count <= 1:
        # Merging shards leaves a count of 0, and may leave the first one's name.
        if len(paths) == 1 or not any(exists(path) for path in paths if path != named.path):
            return named
    elif len(paths) == 1:
        raise CheckpointError(
            f"{named.path} is one of {count} shards, but its name does not lead to the others. "
            f"Name them NAME-00001-of-{count:05}.gguf and so on."
        )

    check_place(named, paths)
    if missing := [path for path in paths if not exists(path)]:
        others = f", and so are {len(missing) - 1} more" if missing[1:] else ""
        raise CheckpointError(f"{missing[0]} is missing{others}. Put all {len(paths)} shards in one folder.")
    shards = [named if path == named.path else read(path) for path in paths]
    for shard in shards:
        check_place(shard, paths)
    return Checkpoint("gguf", shards[0].path, shards[0].metadata, tensors_of(shards))


def check_place(shard: Checkpoint, paths: list[Path]) -> None:
    """A shard's header must give it the place that its name does."""
    place = paths.index(shard.path)
    number, count = shard.metadata.get("split.no", place), shard.metadata.get("split.count")
    if (number, count) == (place, len(paths)):
        return
    is_shard = isinstance(number, int) and isinstance(count, int) and count > 1
    found = f"shard {number + 1} of {count}" if is_shard else "no shard"
    raise CheckpointError(
        f"{shard.path} should be shard {place + 1} of {len(paths)}, but by its split.no and split.count it is {found}. "
        f"{ONE_SPLIT}"
    )


def tensors_of(shards: list[Checkpoint]) -> dict[str, StoredTensor]:
    first = shards[0]
    expected = first.metadata.get("split.tensors.count")
    tensors: dict[str, StoredTensor] = {}
    for shard in shards:
        if expected is not None and (announced := shard.metadata.get("split.tensors.count", expected)) != expected:
            raise CheckpointError(
                f"{shard.path} is from a model of {announced} tensors, but {first.path.name} from one of {expected}. "
                f"{ONE_SPLIT}"
            )
        for name, tensor in shard.tensors.items():
            if tensors.setdefault(name, tensor) is not tensor:
                raise CheckpointError(
                    f"{shard.path} repeats {name}, which is in {tensors[name].file.name}. {ONE_SPLIT}"
                )
    if expected not in (None, len(tensors)):
        raise CheckpointError(
            f"{first.path} announces {expected} tensors, but its shards hold {len(tensors)}. {ONE_SPLIT}"
        )
    return tensors
