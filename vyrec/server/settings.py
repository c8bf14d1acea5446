"""What an operator chooses about a server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vyrec.errors import ConfigError
from vyrec.text.sampling import Sampling

OPENAI_SAMPLING = Sampling(temperature=1, top_k=0, top_p=1)
"""For the options that no request, flag or checkpoint gives."""
LEAST = {
    "parallel": 1,
    "queue": 0,
    "prompt_piece": 1,
    "kept_tokens": 0,
    "max_body": 1,
    "max_logprobs": 0,
    "max_stored": 0,
}
ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+")
USUAL_PORT = re.compile(r"(?:(http://.*):80|(https://.*):443)\Z")
HOST = re.compile(r"[a-z0-9_.-]+")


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
    cache_dir: Path | None = None
    cache_size: int = 20 * 10**9
    max_body: int = 8 << 20
    max_logprobs: int = 1 << 20
    max_stored: int = 64 << 20
    max_tokens: int | None = None
    """No answer is longer, whatever its request asks for."""
    sampling: Mapping[str, float] = field(default_factory=dict)
    """For the options that a request leaves out. They come before the checkpoint's."""
    cors_origins: tuple[str, ...] = ()
    """Each as `checked_origin` gives it."""
    hosts: tuple[str, ...] = ()
    """Further names by which clients reach a server that has no key."""
    quiet: bool = False
    log_prompts: bool = False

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


def checked_origin(text: str) -> str:
    """As browsers send it."""
    if not ORIGIN.fullmatch(origin := text.lower().removesuffix("/")):
        raise ConfigError(
            f"{text!r} is no origin. Give a scheme and a host with no path, as http://localhost:3000, or *."
        )
    return USUAL_PORT.sub(r"\1\2", origin)


def checked_host(text: str) -> str:
    if not HOST.fullmatch(name := text.lower().removesuffix(".")):
        raise ConfigError(f"{text!r} is no host name. Give one with no scheme and no port, as llm.example.org.")
    return name
