"""Notes and progress bars. They go to standard error, so that standard output holds only results."""

import sys
from typing import Any

from tqdm import tqdm


def notify(message: str) -> None:
    print(f"note: {message}", file=sys.stderr)


def warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def progress_bar(label: str, *, wanted: bool = True, delay: float = 0.5, **style: Any) -> tqdm:
    """It shows only on a terminal and after `delay` seconds, and leaves no trace."""
    return tqdm(desc=label, disable=None if wanted else True, delay=delay, leave=False, file=sys.stderr, **style)


def status(label: str, *, wanted: bool = True) -> tqdm:
    """For work that cannot be counted."""
    return progress_bar(label, wanted=wanted, delay=0, bar_format="{desc} ...")
