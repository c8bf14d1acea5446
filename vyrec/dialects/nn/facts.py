"""The base of the plain values in which an op describes an operand. They go into IR text as lists."""

from dataclasses import astuple, dataclass, fields
from typing import Any, Self

from xdsl.utils.exceptions import VerifyException

NEVER_ZERO = ("ratio", "every", "fan_in", "experts")


@dataclass(frozen=True)
class Fact:
    def __post_init__(self) -> None:
        for field in fields(self):
            value, least = getattr(self, field.name), int(field.name in NEVER_ZERO)
            if not isinstance(value, field.type) or not (isinstance(value, str) or value >= least):  # type: ignore[arg-type]
                raise VerifyException(f"the {field.name} of nn.{type(self).__name__} cannot be {value!r}")

    def as_literal(self) -> tuple[Any, ...]:
        """As `["Gathered", "tokens", 1]`."""
        return (type(self).__name__, *astuple(self))

    @classmethod
    def from_literal(cls, literal: Any) -> Self:
        kinds = {kind.__name__: kind for kind in cls.__subclasses__()}
        try:
            return kinds[literal[0]](*literal[1:])
        except (LookupError, TypeError):
            raise VerifyException(f"expected one of {', '.join(kinds)} and its fields, got {literal!r}") from None
