"""Second programs, which run on the weights, the arena and the KV cache of a model's step."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from vyrec.runtime.device import Executable
from vyrec.runtime.manifest import Buffer, Entry


@runtime_checkable
class SharesMemory(Protocol):
    def share_with(self, entry: Entry) -> Executable:
        """The executable of a program that `shares` this one's memory. It lives, and takes turns, with this one."""


class Signature(NamedTuple):
    """What a caller gives to a second program, and what it gets."""

    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
