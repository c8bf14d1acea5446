"""The exceptions that vyrec raises for anything a user can cause."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from pathlib import Path
from traceback import FrameSummary, extract_tb


class Error(Exception):
    """Base of all vyrec errors. The message names the place, the cause and the cure."""


class ConfigError(Error):
    """A config or an option is invalid, or asks for something unsupported."""


class CheckpointError(Error):
    """Weights or tokenizer files are missing, damaged or do not match their config."""


class CompileError(Error):
    """IR is invalid, or cannot be compiled for the target."""


class ArtifactError(Error):
    """A compiled artifact cannot be written, read or run on this machine."""


class DeviceError(Error):
    """A GPU is absent, lacks a feature or memory, or has stopped working."""


class InputError(Error, ValueError):
    """Tokens, buffers or messages given to a compiled program are invalid."""


class ContextError(InputError):
    """A sequence would grow past the model's context."""


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The one of `known` of which `name` is likeliest a misspelling."""
    return next(iter(get_close_matches(name.strip().lower().replace("-", "_"), list(known), 1, likeness)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """` Did you mean context?`, or nothing."""
    return f" Did you mean {meant}?" if (meant := nearest(name, known)) else ""


def account_of(error: BaseException, counts: Callable[[FrameSummary], bool]) -> str:
    """` at line 3 of plugin.py: KeyError: 'x'`, for an error in a user's code. The line is the last that counts."""
    frames = [frame for frame in extract_tb(error.__traceback__) if counts(frame)]
    place = f" at line {frames[-1].lineno} of {Path(frames[-1].filename).name}" if frames else ""
    return f"{place}: {error}" if isinstance(error, Error) else f"{place}: {type(error).__name__}: {error}"
