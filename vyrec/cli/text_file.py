"""The `--file` of a command that feeds a model some text."""

from pathlib import Path

from vyrec.errors import InputError
from vyrec.formats.files import LONGEST_TEXT


def text_in(path: Path) -> str:
    """It may be a pipe. Its lines end in LF, however it was saved."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LONGEST_TEXT + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the file and its rights.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{path} has more than the limit of {LONGEST_TEXT:,} characters. Give less.")
    return text
