"""What one file of the disk cache holds, and how the tokens of a prompt lead to it.

Positions are cut into blocks. A block's group of files is named by a digest of the model and of all tokens before it,
so prompts share the files of their common prefix, and a longer one adds only new blocks.
"""

import hashlib
import json
import zlib
from heapq import nlargest
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from vyrec.runtime.disk_cache.folder import Folder
from vyrec.runtime.disk_cache.layout import Address, label_of

BLOCK = 256
LABEL_TOKENS = 16
"""A label has a checksum after each so many tokens, so two labels begin alike for as long as their tokens do."""
MOST_OPENED = 16
"""Of the files that part from a prompt inside a block. Thousands of chats may follow one system prompt."""


class Part(NamedTuple):
    """The positions from `start` to `end` of one cache. They lie in one block."""

    cache: str
    start: int
    end: int
    tokens: list[int]
    """From the start of the block, all that its content depends on."""
    first_result: int = 0
    """Of a window whose layers were skipped: its rows are right only for the tokens from this one on."""
    filled: dict[str, int] = {}
    """Of pages: up to where each second program has written its own rows in them."""

    @property
    def block(self) -> int:
        return self.start // BLOCK

    @property
    def positions(self) -> range:
        return range(self.start, self.end)

    def covers(self, other: "Part") -> bool:
        """Whether it serves every prompt that `other`, of the same group, serves."""
        return (
            self.cache == other.cache
            and self.start <= other.start
            and self.end >= other.end
            and self.tokens[: len(other.tokens)] == other.tokens
            and self.first_result <= other.first_result
            and all(self.filled[program] >= end for program, end in other.filled.items())
        )


class Stored(NamedTuple):
    part: Part
    address: Address


def shared_characters(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


class Blocks:
    """The groups of files that belong to one run of tokens."""

    def __init__(self, folder: Folder, key: str, tokens: np.ndarray) -> None:
        self.folder, self.tokens, self._groups = folder, tokens, list[str]()
        self._listed: dict[int, list[Stored]] = {}
        digest = hashlib.sha256(key.encode())
        for start in range(0, len(tokens), BLOCK):
            self._groups.append(digest.hexdigest()[:32])
            digest.update(tokens[start : start + BLOCK].tobytes())

    def address_of(self, part: Part) -> Address:
        label = self._label(part.block, len(part.tokens))
        return Address(self._groups[part.block], label, json.dumps(part, separators=(",", ":")).encode())

    def stored_in(self, block: int) -> list[Stored]:
        """The parts whose tokens begin these, and those that go on like them for longest, as first listed."""
        if block not in self._listed:
            self._listed[block] = self._list(block)
        return self._listed[block]

    def _list(self, block: int) -> list[Stored]:
        group, own = self._groups[block], self._label(block, BLOCK)
        names = self.folder.names(group)
        chosen = {name for name in names if own.startswith(label_of(name))}
        chosen.update(nlargest(MOST_OPENED, set(names) - chosen, lambda name: shared_characters(name, own)))
        addresses = filter(None, (self.folder.address_of(group, name) for name in sorted(chosen)))
        return [Stored(Part(*json.loads(address.header)), address) for address in addresses]

    def _label(self, block: int, count: int) -> str:
        tokens = self.tokens[block * BLOCK :][:count]
        ends = range(LABEL_TOKENS, len(tokens) + 1, LABEL_TOKENS)
        return "".join(f"{zlib.crc32(tokens[:end].tobytes()) & 0xFFF:03x}" for end in ends)
