"""The format in which each cache keeps its rows."""

from dataclasses import dataclass
from typing import Literal

from vyrec.formats.catalogue import CACHE_FORMATS
from vyrec.formats.encoding import Format
from vyrec.formats.kv_cache import block_for

Rows = Literal["plain", "window", "compressed", "index"]
"""What a cache holds: keys, values or latents; or sparse attention's window, compressed rows or index keys."""
FP4_FAMILIES: dict[Rows, str] = {"window": "mxfp8", "compressed": "nvfp4", "index": "mxfp4"}
"""As DeepSeek V4.1 was trained."""


@dataclass(frozen=True)
class CacheFormats:
    unquantised: Format
    kv_cache: str
    """The option's value."""

    def of(self, rows: Rows, width: int) -> Format:
        """Rows that no block divides stay unquantised."""
        family = FP4_FAMILIES.get(rows, "") if self.kv_cache == "fp4" else self.kv_cache
        return CACHE_FORMATS.get((family, block_for(width)), self.unquantised)
