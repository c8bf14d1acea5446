"""Gives a loaded model its prefixes on disk, under a key of all that decides their bits."""

import errno
import os
from pathlib import Path

from vyrec.driver.digests import compiler_digest, digest, digest_config
from vyrec.driver.loading.model import Model
from vyrec.errors import ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.runtime.artifact import checksum
from vyrec.runtime.device import Device
from vyrec.runtime.disk_cache.folder import Folder
from vyrec.runtime.disk_cache.layout import make_private
from vyrec.runtime.disk_cache.prefixes import DiskCache
from vyrec.runtime.disk_cache.writer import Writer
from vyrec.runtime.gpu.device import GpuDevice
from vyrec.runtime.ranks.job import launched_ranks
from vyrec.speculation.smaller_model import SmallerModelDrafter
from vyrec.targets import describe_cpu


def check_cache_dir(folder: Path, ranks: int | None = None) -> None:
    """Whatever can be refused before a model is loaded."""
    if (ranks or launched_ranks()) > 1:
        raise ConfigError(
            "--cache-dir cannot keep the KV cache of a model that is split among ranks. "
            "Leave it out, or serve from one process."
        )
    try:
        make_private(folder)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # The writer warns of that, and room may come.
            return
        cause = "It is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"{folder} cannot hold prefixes: {cause}. Use another --cache-dir.") from None


def open_disk_cache(model: Model, folder: Path, size: int) -> DiskCache:
    """A smaller model that drafts for it keeps its own prefixes there too. Close it before the model."""
    check_cache_dir(folder, model.depth)
    writer = Writer(Folder(folder, size))
    for drafter in model.speculator.drafters if model.speculator else ():
        if isinstance(drafter, SmallerModelDrafter) and isinstance(smaller := drafter.model, Model):
            drafter.disk = DiskCache(smaller.manifest, key_of(smaller), writer)
    return DiskCache(model.manifest, key_of(model), writer)


def key_of(model: Model) -> str:
    """The code and its manifest stand for the target, the precision, all formats, the schedules and the placement."""
    if model.checkpoint is None:
        raise ConfigError("The model has no stored weights, so --cache-dir cannot tell it from another. Leave it out.")
    code = checksum(model.manifest.model_dump(exclude={"checkpoint", "context"}), model.code)
    return digest([compiler_digest(), code, describe_weights(model.checkpoint), describe_device(model.device)])


def describe_weights(checkpoint: Checkpoint) -> list[object]:
    """With those of adapters and drafters. Any write changes a file's version, and reading all could take an hour."""
    indices = checkpoint.tensors, *checkpoint.others.values()
    files = {(tensor.file, tensor.version) for index in indices for tensor in index.values()}
    return [digest_config(checkpoint), sorted((os.path.realpath(file), version) for file, version in files)]


def describe_device(device: Device) -> list[object]:
    """A GPU's driver does the last step of the compile."""
    gpu = [device.adapter.driver_version, device.adapts] if isinstance(device, GpuDevice) else []
    return [device.name, str(describe_cpu("cpu")), *gpu]
