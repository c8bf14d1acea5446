"""The table of meanings."""

from collections.abc import Callable
from typing import Any, TypeVar

from vyrec.dialects.syntax import Op
from vyrec.registry import Registry

Meaning = TypeVar("Meaning", bound=Callable[..., Any])

MEANINGS = Registry[type[Op], Callable[..., Any]]({})
"""A function may also ask for `op`, for `rounds`, and for `own_cache`, which lasts as long as the interpreter.

It returns the op's result, or a dictionary of its results by name.
"""


def means(kind: type[Op]) -> Callable[[Meaning], Meaning]:
    def register(function: Meaning) -> Meaning:
        MEANINGS.own[kind] = function
        return function

    return register
