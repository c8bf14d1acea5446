"""The values that a config key may take, and the message for one that it may not."""

import json
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import PydanticCustomError

STRICT = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

# The limits lie far beyond any published model. They keep a typo from exhausting memory.
Count = Annotated[int, Field(gt=0, le=1 << 12)]
"""Of layers, heads or experts."""
CountOrZero = Annotated[int, Field(ge=0, le=1 << 12)]
"""A `Count` that may be 0."""
HeadWidth = Annotated[int, Field(gt=0, le=1 << 12)]
"""Of an attention head."""
Width = Annotated[int, Field(gt=0, le=1 << 20)]
"""Of the residual stream or an MLP."""
Length = Annotated[int, Field(gt=0, le=1 << 24)]
"""Of a vocabulary or a sequence. Larger positions are not exact in float32."""
Positive = Annotated[float, Field(gt=0, le=1e30)]
"""A scale or an epsilon."""
Fraction = Annotated[float, Field(gt=0, le=1)]
"""A part of a whole."""
Factor = Annotated[float, Field(ge=1e-6, le=1e12)]
"""Something is divided by it."""
PositiveOrZero = Annotated[float, Field(ge=0, le=1e30)]
Theta = Annotated[float, Field(gt=1, le=1e30)]
"""The base of RoPE."""
Item = TypeVar("Item")
ListOf = Annotated[list[Item], Field(fail_fast=True)]
"""A list. Only its first fault is reported, since a million would take long to collect."""


def show(value: Any) -> str:
    text = json.dumps(value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else value, default=repr)
    return text if len(text) <= 60 else f"{text[:56]} ..."


def only(*supported: Any) -> AfterValidator:
    """For a key that selects a feature: refuses every value but these and null."""

    def check(value: Any) -> Any:
        if value is not None and value not in supported:
            raise PydanticCustomError("unsupported", " or ".join(map(show, supported or [None])))
        return value

    return AfterValidator(check)


Absent = Annotated[Any, only()]
"""The key must be missing or null."""
Off = Annotated[Any, only(False)]
"""It must be missing, null or false."""
On = Annotated[Any, only(True)]
"""It must be missing, null or true."""
One = Annotated[Any, only(1)]
"""It must be missing, null or 1."""


def explain(error: ValidationError, prefix_of: Callable[[str], str] = lambda key: "") -> str:
    """The first of a config's faults, with its key and its cure."""
    fault = error.errors()[0]
    path = [str(part) for part in fault["loc"]]
    key = prefix_of(path[0]) + ".".join(path) if path else ""
    found = f"{key} is {show(fault['input'])}"
    match fault["type"]:
        case "missing":
            return f"{key} is missing. Add it, or fetch the model again."
        case "unsupported":
            return f"{found}, which vyrec does not support. Use a model where it is {fault['msg']}."
        case "extra_forbidden":
            return f"{found}, which vyrec does not support. Use a model without it."
        case "model_type":
            return f"{found}, but it should be an object. Correct the value."
    return f"{found}, but {fault['msg'].replace('Input', 'it', 1)}. Correct the value."
