"""Reads the code and the commands that a page of docs/ shows."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
BLOCK = re.compile(r"(?:`(?P<file>[^`\n]+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks_of(page):
    """Each has a `language`, a `text`, and the `file` that the sentence before it ends with, if any."""
    return list(BLOCK.finditer((DOCS / page).read_text("utf-8")))


def commands_in(block):
    """Each with the output that is shown for it."""
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block["text"], re.MULTILINE)


def matches(output, shown):
    """`...` stands for any text, and white space for any white space."""
    pattern = ".*".join(re.escape(part.strip()) for part in " ".join(shown.split()).split("..."))
    return re.fullmatch(pattern, " ".join(output.split()))
