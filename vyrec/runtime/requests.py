"""Checks what a caller hands to a feed or to a second program."""

import math
import operator
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from vyrec.errors import InputError
from vyrec.runtime.program import show_type
from vyrec.runtime.step import Arrays, Segment, Step

Key = TypeVar("Key")


def checked_ids(tokens: Any, limit: int) -> list[int]:
    if type(tokens) is list and len(tokens) == 1 and type(tokens[0]) is int and 0 <= tokens[0] < limit:
        return tokens.copy()  # Decoding, which the checks below would slow.
    try:
        given = [] if isinstance(tokens, str | bytes | set | dict) else list(tokens)
        ids = list(map(operator.index, given))
    except TypeError:
        ids = []
    if not ids or bool in map(type, given):
        raise InputError(
            f"feed takes a list of one or more token ids, not {tokens!r:.60}. For text, use model.tokenizer.encode."
        )
    if min(ids) < 0 or max(ids) >= limit:
        place = next(place for place, token in enumerate(ids) if not 0 <= token < limit)
        raise InputError(f"tokens[{place}] is {ids[place]}, outside the vocabulary. Use ids from 0 to {limit - 1}.")
    return ids


def is_count(value: Any, most: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) <= most


def checked_count(count: Any, name: str) -> int:
    if not is_count(count):
        raise InputError(f"{name} is {count!r:.60}. Give a number of tokens, from 0 up.")
    return int(count)


def checked_outputs(names: Any, step: Step) -> list[str]:
    known = ", ".join(step.outputs)
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"outputs is {names!r:.60}. Give a list of any of {known}.")
    wanted = list(names)
    for name in wanted:
        if not isinstance(name, str) or name not in step.outputs:
            raise InputError(f"@{step.entry.name} has no output {name!r:.60}. Use any of {known}.")
    return wanted


def checked_inputs(given: Any, step: Step, token_limit: int) -> tuple[list[int], Arrays]:
    """The tokens of a call, which are zeros for a program that takes none, and its other inputs."""
    program, known = f"@{step.entry.name}", ", ".join(step.inputs)
    if not isinstance(given, Mapping) or given.keys() != step.inputs.keys():
        found = f"those named {', '.join(map(str, given)):.100}" if isinstance(given, Mapping) else f"{given!r:.60}"
        raise InputError(f"{program} takes a dictionary of the inputs {known}, not {found}.")
    tokens = checked_ids(given["tokens"], step.entry.limit_of("tokens") or token_limit) if "tokens" in given else []
    arrays = {name: values for name, values in given.items() if name != "tokens"}
    for name, values in arrays.items():
        buffer, limit = step.inputs[name], step.entry.limit_of(name)
        is_rows = isinstance(values, np.ndarray) and values.ndim > 0 and values.shape[1:] == buffer.shape[1:]
        if not is_rows or values.dtype != buffer.dtype or len(values) == 0:
            found = f"{values.dtype}{list(values.shape)}" if isinstance(values, np.ndarray) else type(values).__name__
            raise InputError(f"{program}: {name} is a {found}. Pass it as {show_type(buffer)}.")
        if len(values) != len(tokens := tokens or [0] * len(values)):
            raise InputError(f"{program}: {name} has {len(values)} rows for {len(tokens)} tokens. Make them equal.")
        if limit is not None and values.max() >= limit:
            raise InputError(f"{program}: {name} holds {values.max()}. Use values from 0 to {limit - 1}.")
    if not tokens:
        raise InputError(f"{program} has no input with a row for each token, so a call has no length. Give it one.")
    return tokens, arrays


def checked_remaining(remaining: Any, segments: Mapping[Key, Segment], all_logits: bool) -> Mapping[Key, int]:
    if not isinstance(remaining, Mapping) or any(key not in segments for key in remaining):
        raise InputError("remaining takes {sequence: count}, for any of the sequences that are fed.")
    for count in remaining.values():
        if type(count) is not int or count < 0:
            raise InputError(f"{count!r:.60} tokens cannot remain. Give a count from 0 up.")
        if count and all_logits:
            raise InputError("A chunk with tokens remaining gives no logits. Leave out remaining, or all_logits.")
    return remaining
