"""One model's prefixes on disk."""

from collections import deque
from collections.abc import Callable

import numpy as np

from vyrec.errors import ArtifactError, ContextError, Error
from vyrec.runtime.disk_cache.caches import FullAttention, hybrid_caches
from vyrec.runtime.disk_cache.parts import Blocks
from vyrec.runtime.disk_cache.restoration import Restoration
from vyrec.runtime.disk_cache.search import WORTH_READING, Search
from vyrec.runtime.disk_cache.writer import Writer
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.sequence import Sequence
from vyrec.runtime.step import step_of

MOST_UNWRITTEN = 64
"""Sequences that wait for a slow disk hold on to their KV cache."""
STATE_BYTES_A_TOKEN = 256 << 10
"""Reading so many takes about as long as computing a token, so a short sequence is not worth its recurrent state."""


class DiskCache:
    """No failure of the disk reaches a caller: it only costs prefixes."""

    def __init__(self, manifest: Manifest, key: str, writer: Writer) -> None:
        """`key` stands for all that decides the bits of the model's KV cache."""
        self._key, self._writer, step = key, writer, step_of(manifest)
        others = [entry for entry in manifest.sharing(step) if entry.page_bytes]
        if any(entry.sliding_caches and not entry.window_layouts for entry in (step, *others)):
            raise ArtifactError(
                "The artifact does not say where its sliding windows lie, which --cache-dir needs. Compile it again."
            )
        self._pages, self._hybrids = FullAttention(step, others), list(hybrid_caches([step, *others]))
        self._warm_up = step.warm_up
        self._shortest = max(WORTH_READING, step.state_pages * step.page_bytes // STATE_BYTES_A_TOKEN)
        self._unwritten = deque[Sequence]()

    def save(self, sequence: Sequence) -> None:
        """As it is now. Only what the disk lacks is written, and after this has returned."""
        if len(sequence) >= self._shortest:
            self._unwritten = deque(fork for fork in self._unwritten if len(fork))
            if len(self._unwritten) >= MOST_UNWRITTEN:
                self.give_up_oldest()
            self._unwritten.append(fork := sequence.fork())
            self._writer.submit(self._key, [self._pages, *self._hybrids], fork)

    def give_up_oldest(self) -> bool:
        """Free the KV cache of a sequence that is not written yet. False if there was none."""
        if was_any := bool(self._unwritten):
            self._unwritten.popleft().close()
        return was_any

    def find(
        self, sequence: Sequence, tokens: np.ndarray, most: int, make_room: Callable[[], bool] = bool
    ) -> tuple[int, Restoration | None]:
        """How many of `tokens` the disk knows, and the way to a longer prefix than `sequence`, of up to `most`.

        `make_room` frees some of the KV cache, if it can.
        """
        if most < len(sequence) + WORTH_READING:
            return 0, None
        blocks = Blocks(self._writer.folder, self._key, tokens)
        search = Search(blocks, self._pages, self._hybrids, self._warm_up, sequence)
        match = search.match(most)
        while match:
            try:
                blank = sequence._blank(match.kept, match.tokens, match.lengths, match.first_result)
                return search.shared, Restoration(blocks.folder, match, blank)
            except Error as error:  # The request's own feed will meet it again, or else do without.
                if not (isinstance(error, ContextError) and make_room()):
                    break
        return search.shared, None

    def close(self) -> None:
        """Waits for the writer."""
        self._writer.close()
