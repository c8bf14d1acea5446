"""The schedules that `vyrec tune` has stored, in a file for each device."""

import os
import platform
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, ValidationError

from vyrec.driver.digests import compiler_digest, digest
from vyrec.driver.folders import cache_folder
from vyrec.driver.options import Options
from vyrec.driver.targets import adapter_for, target_for
from vyrec.driver.terminal import notify
from vyrec.errors import ConfigError, DeviceError
from vyrec.runtime.machine import text_of
from vyrec.runtime.publishing import locked, replacing, staging
from vyrec.targets import is_on_device

if TYPE_CHECKING:
    from vyrec.passes.spaces import Tunable

CURE = "Run `vyrec tune` again, or `vyrec tune --clear`."
remark = cache(notify)
"""A load asks several times."""


class Winner(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    kernel: str
    """Its name in the model that was tuned."""
    target: str
    settings: dict[str, int | tuple[int, ...]]


class Store(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")

    compiler: str
    device: str
    winners: dict[str, Winner]
    """By `Tunable.key`."""


@dataclass(frozen=True)
class Tuned:
    """The winners that apply to a compile. It is called with each kernel that has a space of schedules."""

    winners: Mapping[str, Winner] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.winners)

    def __call__(self, tunable: "Tunable") -> None:
        if (winner := self.winners.get(tunable.key)) and not tunable.apply(winner.settings):
            remark(f"the schedule in {folder()} for {winner.kernel!r:.80} is not legal, and is ignored. {CURE}")

    @property
    def digest(self) -> str:
        return digest({key: winner.settings for key, winner in self.winners.items()})


UNTUNED = Tuned()


def folder() -> Path:
    return cache_folder() / "schedules"


def files() -> list[Path]:
    return sorted(folder().glob("*.json")) if os.path.isdir(folder()) else []


def cpu_name() -> str:
    named = re.search(r"^(?:model name|CPU part)\s*: (.+)", text_of(Path("/proc/cpuinfo")), re.MULTILINE)
    return named[1].strip() if named else platform.machine()


def device_name(target: str, device: str | None) -> str | None:
    """Of the one here that would run code for the target."""
    try:
        adapter = adapter_for(Options(target=target, device=device))
    except DeviceError:
        return None
    return adapter.name if adapter else cpu_name()


def read(path: Path) -> Store | None:
    try:
        return Store.model_validate_json(path.read_bytes()) if path.is_file() else None
    except (OSError, ValidationError):
        return None


def stores() -> Iterator[tuple[Path, Store]]:
    for path in files():
        if store := read(path):
            yield path, store
        elif os.path.lexists(path):
            remark(f"{path} is damaged, so its schedules are ignored. {CURE}")


def tuned_for(options: Options) -> Tuned:
    """A GPU's model may have kernels for its host too."""
    if options.tuned is False or not files():
        return UNTUNED
    target, found = str(target_for(options)), list(stores())
    own = device_name(target, options.device)
    devices, winners = {own, cpu_name()} if is_on_device(target) else {own}, dict[str, Winner]()
    for path, store in found:
        has_target = any(winner.target == target for winner in store.winners.values())
        if store.device not in devices:
            if has_target and all(other.device != own for _, other in found):
                remark(f"{path} was tuned on another device, {store.device!r:.80}, so it is ignored. {CURE}")
        elif store.compiler == compiler_digest():
            winners |= {
                key: each for key, each in store.winners.items() if each.target == target or store.device != own
            }
        elif store.winners:
            remark(f"{path} was tuned by another version of vyrec, so it is ignored. {CURE}")
    return Tuned(winners)


def check_writable() -> None:
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with staging(folder()):
            pass
    except OSError as error:
        raise ConfigError(
            f"{folder()} cannot be written: {error.strerror}. Set VYREC_CACHE to another folder."
        ) from None


def update(device: str, winners: Mapping[str, Winner], dropped: Collection[str] = ()) -> None:
    """Writers take turns, and each keeps what the others have stored."""
    path = folder() / f"{digest(device)[:16]}.json"
    check_writable()
    with locked(folder()):
        old = read(path)
        kept = old.winners if old and (old.compiler, old.device) == (compiler_digest(), device) else {}
        if merged := {key: winner for key, winner in kept.items() if key not in dropped} | dict(winners):
            with replacing(path) as file:
                print(
                    Store(compiler=compiler_digest(), device=device, winners=merged).model_dump_json(indent=1),
                    file=file,
                )
        else:
            path.unlink(missing_ok=True)


def clear() -> int:
    """Gives the number of files that it removed."""
    with locked(folder()):
        for path in (found := files()):
            path.unlink(missing_ok=True)
    return len(found)
