"""A server's engine with a disk cache, from its start to its end, on a model that stays loaded."""

from contextlib import closing, contextmanager

import numpy as np

from support.speculation import TOKENS, request, served
from vyrec.driver.loading.disk_cache import open_disk_cache
from vyrec.runtime.step import step_of

TEXT, OTHER = np.random.default_rng(8).integers(0, TOKENS, (2, 4000)).tolist()
OTHER = [(token + (token == own)) % TOKENS for token, own in zip(OTHER, TEXT, strict=True)]
"""It differs from `TEXT` at every position."""


def parting(at, length=9):
    return TEXT[:at] + OTHER[at : at + length]


def scrub(model):
    """Freed pages still hold their rows, and would pass for restored ones."""
    rows = np.full((model._pages.made, step_of(model.manifest).page_bytes), 0x3C, np.uint8)
    if rows.size:
        model._executable.write_pages(range(len(rows)), rows)


@contextmanager
def started(model, folder, size=1 << 30):
    scrub(model)
    with closing(open_disk_cache(model, folder, size)) as disk:
        yield disk


def asking(model, prompt, tokens=3):
    return request(model, prompt, tokens, alternatives=5, temperature=0)


def after_restart(model, folder, prompt, tokens=3, size=1 << 30, **limits):
    """The request, with its `updates`. Their log-probabilities show any change in the logits."""
    with started(model, folder, size) as disk:
        (updates,) = served(model, [asked := asking(model, prompt, tokens)], disk=disk, **limits)
    asked.updates = updates
    return asked


def cold(model, prompt, tokens=3):
    return served(model, [asking(model, prompt, tokens)])[0]


def without_restart(model, first, second):
    """The second request, after the first has ended."""
    *_, updates = served(model, [asking(model, first), asked := asking(model, second)], parallel=1)
    asked.updates = updates
    return asked


def files_in(folder):
    return sorted(folder.rglob("*.kv"))


def size_of(folder):
    return sum(path.stat().st_size for path in files_in(folder))
