"""How a request's JSON is read. Each field is honoured, refused by name, or ignored and logged."""

import codecs
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from vyrec.server.failures import Refusal
from vyrec.server.log import log_once
from vyrec.server.long_numbers import check_none_rounded

Json = dict[str, Any]
MOST_LOGGED = 64
"""Of one object's unknown fields."""


def or_string(meaning: Callable[[str], Any]) -> BeforeValidator:
    """For a field in which a string is short for the usual list or object."""
    return BeforeValidator(lambda given: meaning(given) if isinstance(given, str) else given)


TEXT_AS_PARTS = or_string(lambda text: [{"type": "text", "text": text}])
WORD_AS_TYPE = or_string(lambda word: {"type": word})
Parts = Annotated[list[Json], Field(fail_fast=True), TEXT_AS_PARTS]


class Fields(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", frozen=True, allow_inf_nan=False)

    lacking: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """The fields of features that vyrec lacks, each with the values that ask for nothing."""
    labels: ClassVar[Collection[str]] = ("model",)
    """The fields that ask for nothing at all, and so are not logged."""
    with_schemas: ClassVar[Collection[str]] = ()

    @model_validator(mode="before")
    @classmethod
    def drop_nulls(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @classmethod
    def parsed(cls, content: bytes) -> Self:
        with refusing(""):
            body = cls.model_validate_json(content.removeprefix(codecs.BOM_UTF8))
        if body.model_fields_set & {*cls.with_schemas}:
            check_none_rounded(content, cls.with_schemas)
        body.review("")
        return body

    @classmethod
    def checked(cls, given: Any, place: str = "") -> Self:
        with refusing(place):
            return cls.model_validate(given)

    def review(self, prefix: str) -> None:
        """Refuses or logs the fields that are not declared, here and within."""
        extra = self.model_extra or {}
        for name, harmless in self.lacking.items():
            if name in extra and extra[name] not in harmless:
                raise Refusal(f"{prefix}{name} is not supported. Leave it out.", prefix + name, "unsupported_parameter")
        ignored = (name[:60] for name in extra if name not in self.lacking and name not in self.labels)
        for name in islice(ignored, MOST_LOGGED):
            meant = get_close_matches(name, type(self).model_fields, 1, 0.85)
            hint = "".join(f" Did you mean {other}?" for other in meant if other != name)
            log_once(f"The field {prefix + name!r} is ignored.{hint}")
        for name, value in vars(self).items():
            if isinstance(value, Fields):
                value.review(f"{prefix}{name}.")


class Item(Fields):
    """A part of a conversation, or a tool. What else it has, such as an id or a status, is not for the model."""

    model_config = ConfigDict(extra="ignore")


SomeItem = TypeVar("SomeItem", bound=Item)


def item_of(kinds: Mapping[str, type[SomeItem]], given: Json, place: str, default: str | None = None) -> SomeItem:
    """The one of `kinds` that its `type` names."""
    name = default if given.get("type") is None else given["type"]
    if not isinstance(name, str) or name not in kinds:
        shown = name if isinstance(name, str) else None
        message = f"{place} has the type {shown!r:.60}, which is not supported. Use one of {', '.join(kinds)}."
        raise Refusal(message, f"{place}.type", "unsupported_parameter")
    return kinds[name].checked(given, place)


@contextmanager
def refusing(place: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as errors:
        error = errors.errors()[0]
    else:
        return
    place += "".join(f"[{part}]" if isinstance(part, int) else f".{part:.60}" for part in error["loc"])
    param, problem = place.removeprefix(".").removesuffix(".[key]"), error["msg"].removeprefix("Value error, ")
    if not param:
        raise Refusal(f"The body must be a JSON object. {problem}.", code="invalid_json")
    if error["type"] == "missing":
        raise Refusal(f"{param} is missing.", param, "missing_required_parameter")
    raise Refusal(f"{param} is {error['input']!r:.60}: {problem}.", param, "invalid_value", cause=f"{problem}.")
