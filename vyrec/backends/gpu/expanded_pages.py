"""The scratch pages into which a long prompt's keys and values are expanded, and the steps that can use them."""

import math
from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from vyrec.dialects import nn
from vyrec.dialects.module import setting
from vyrec.runtime.abi import LEAST_CACHED

MOST_BYTES, MOST_PAGES = 1 << 30, 512
"""Of the expanded keys and values. All layers take turns in them."""


def most_pages(module: ModuleOp, page_bytes: Iterable[int]) -> int:
    """That scratch memory holds, of each of these sizes."""
    longest = math.ceil(int(context) / nn.PAGE) if (context := setting(module, "context")).isdecimal() else MOST_PAGES
    return min([longest, MOST_PAGES, *(MOST_BYTES // size for size in page_bytes)])


def most_queries_per_key(tokens: int) -> int:
    """A step has the most where it starts a sequence, or follows its first few pages."""
    return tokens * (tokens + 2 * LEAST_CACHED) // (2 * LEAST_CACHED)
