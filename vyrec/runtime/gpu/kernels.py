"""Has a driver compile an artifact's kernels, several at once."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from vyrec.errors import DeviceError
from vyrec.helper_threads import HelperThreads
from vyrec.runtime.artifact import Artifact
from vyrec.runtime.machine import usable_cores
from vyrec.runtime.manifest import Entry, Kernel, Launch


class Kernels(ABC):
    def __init__(self, device_name: str) -> None:
        self._device_name, self._owned = device_name, ExitStack()
        self.specs, self.handles = dict[str, Kernel](), dict[str, int]()
        """By name: what the manifest says of each, and the driver's handles of those that are compiled."""

    @abstractmethod
    def _prepare(self, launches: Sequence[Launch]) -> Iterable[str]:
        """Sets up what these launches share, and gives the kernels to compile right away."""

    @abstractmethod
    def _compile(self, name: str) -> int:
        """Gives a handle. What it creates goes into `_owned`."""

    def load(self, artifact: Artifact, programs: Iterable[Entry]) -> None:
        self._artifact, self.specs = artifact, artifact.manifest.kernels
        self.require(self._prepare([launch for entry in programs for launch in entry.launches if not launch.on_host]))

    def relinked(self, artifact: Artifact, program: Entry) -> Self:
        """Those of another artifact, which borrow these where the code is the same."""
        others = copy.copy(self)
        others._owned = ExitStack()
        others.handles = {name: each for name, each in self.handles.items() if self._artifact.has_same(name, artifact)}
        others.load(artifact, [program])
        return others

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in dict.fromkeys(names) if name not in self.handles]:
            with HelperThreads(usable_cores(), "vyrec-kernels") as threads:
                self.handles |= zip(missing, threads.map(self._compile_or_blame, missing), strict=True)

    def free(self) -> None:
        self._owned.close()

    def _compile_or_blame(self, name: str) -> int:
        try:
            return self._compile(name)
        except DeviceError as error:
            raise DeviceError(f"{self._device_name} cannot compile {name}. {error}") from None
