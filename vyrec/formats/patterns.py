"""Regular expressions that come with a checkpoint or an adapter."""

from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaValidator, core_schema


@lru_cache(1024)
def matcher(pattern: str) -> Callable[[str], bool]:
    """Rust's engine takes linear time, where a stranger's pattern could keep Python's busy for ever."""
    return SchemaValidator(core_schema.str_schema(pattern=f"^(?:{pattern})$")).isinstance_python
