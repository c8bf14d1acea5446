"""The `name=number` words of a target's text."""

from collections.abc import Collection, Iterable

from vyrec.errors import ConfigError


def read_settings(words: Iterable[str], known: Collection[str], text: str, example: str) -> dict[str, int]:
    pairs = [word.partition("=")[::2] for word in words]
    if not all(name in known and value.isascii() and value.isdigit() and len(value) < 12 for name, value in pairs):
        raise ConfigError(
            f"cannot read the target '{text}'. It should look like '{example}', with numbers for {', '.join(known)}."
        )
    return {name: int(value) for name, value in pairs}
