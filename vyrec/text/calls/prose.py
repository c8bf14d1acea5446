"""Tells prose from the remains of a broken call, in the text between calls."""

import re
import string

from vyrec.text.replies import Reply

DEBRIS = re.compile(
    r"""\A\s*+([\[\]{}",]|```json)|[｜▁]|<\||\|>|(calls?|invoke|parameter)>|name=["']|\{\s*+"|":|\w\(\w++="""
    r"|</?(tool_|arg_|function|parameter)|\[(TOOL_|CALL_|ARGS)"
)
"""Tells the remains of a broken call from prose."""
TAG_ENDS = re.compile(r"\A[\s>]++|</?\w*+\Z")


def pass_prose(reply: Reply, text: str, next_tag: str) -> None:
    """For text that stands between the calls of a block."""
    if DEBRIS.search(text):
        reply.withdraw()
    elif is_prose(text := TAG_ENDS.sub("", text), is_enclosed=bool(next_tag)):
        reply.content(text)


def is_prose(text: str, is_enclosed: bool) -> bool:
    """Between two tags, a few words are rather a name or a value that has lost its own."""
    if not text.strip(string.punctuation + string.whitespace):
        return False
    return not is_enclosed or len(text.split()) > 3 or text.rstrip()[-1] in ".:!?。：！？"
