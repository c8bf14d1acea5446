"""The JSON schema of a Python type, such as a Pydantic model or a dataclass."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from vyrec.errors import InputError
from vyrec.text.schemas.parts import Schema, parts_of


def typed_schema(kind: Any) -> tuple[Schema, Callable[[str], Any]]:
    """With the function that makes a value of the type from JSON."""
    refusal = f"schema is {kind!r:.60}. Give a JSON schema as a dict, or a class that Pydantic can make one for."
    if isinstance(kind, str):  # Pydantic would evaluate it, as the name of a type.
        raise InputError(refusal)
    try:
        schema = (adapter := TypeAdapter(kind)).json_schema()
    except Exception as error:  # A class's own hooks may raise anything.
        raise InputError(refusal) from error
    for part in parts_of(schema):
        if "properties" in part:
            part.setdefault("additionalProperties", False)  # Pydantic would throw other fields away.
    return schema, adapter.validate_json
