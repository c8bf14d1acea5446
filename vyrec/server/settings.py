"""What an operator chooses about a server."""

from dataclasses import dataclass, field

from vyrec.errors import ConfigError

LEAST = {"parallel": 1, "queue": 0, "prompt_piece": 1, "kept_tokens": 0, "max_body": 1, "max_logprobs": 0}


@dataclass(frozen=True)
class Settings:
    name: str = "vyrec"
    """Of the model, as clients see it."""
    api_key: str | None = field(default=None, repr=False)
    """Only None leaves the server open."""
    parallel: int = 16
    queue: int = 64
    prompt_piece: int = 128
    kept_tokens: int = 65_536
    max_body: int = 8 << 20
    max_logprobs: int = 1 << 20

    def __post_init__(self) -> None:
        check_key("api_key", self.api_key)
        for name, least in LEAST.items():
            if (value := getattr(self, name)) < least:
                raise ConfigError(f"{name} is {value}, but must be at least {least}.")


def check_key(name: str, key: str | None) -> None:
    if key is None:
        return
    if not key.strip():
        raise ConfigError(f"{name} is empty. Give it a key, or leave it out for a server that asks for none.")
    if key != key.strip() or not key.isprintable():
        raise ConfigError(f"{name} has a space at an end, or a control character. No client could send it.")
