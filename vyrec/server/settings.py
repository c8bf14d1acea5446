"""What an operator chooses about a server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    name: str = "vyrec"
    """Of the model, as clients see it."""
    api_key: str | None = None
    parallel: int = 16
    queue: int = 64
    prompt_piece: int = 128
    kept_tokens: int = 65_536
    max_body: int = 8 << 20
