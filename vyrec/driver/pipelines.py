"""Pipelines as users write them, `a,b{option=1}@after:other`, as far as they can be read without the compiler."""

import re

INSERTION_POINT = re.compile(r"@(?:(before|after):)?([\w.-]+)\s*$")
QUOTED = r'"(?:\\.|[^"\\])*"'
PASS = re.compile(rf'[\w.-]+(?:\{{(?:{QUOTED}|[^"{{}}])*\}})?')


def split_insertion_point(text: str) -> tuple[str, dict[str, str]]:
    """The pipeline of one --pass, and where it goes."""
    place = INSERTION_POINT.search(text)
    return INSERTION_POINT.sub("", text), {place[1] or "level": place[2]} if place else {}


def bare_pipeline(text: str) -> str:
    """Without spaces around its commas, and without the `builtin.module(...)` that mlir-opt would need."""
    nested = re.fullmatch(r"\s*(?:builtin\.module|any)\((.*)\)\s*", text, re.DOTALL)
    return re.sub(rf"({QUOTED})|\s*,\s*", lambda found: found[1] or ",", nested[1] if nested else text).strip()


def single_passes(text: str) -> list[str]:
    """Each with the pipeline's insertion point. Malformed text stays whole, for the compiler to explain."""
    pipeline = split_insertion_point(text)[0]
    passes = PASS.findall(bare := bare_pipeline(pipeline))
    return [each + text[len(pipeline) :] for each in passes] if passes and ",".join(passes) == bare else [text]


def name_of(single_pass: str) -> str:
    return re.split(r"[{@]", single_pass)[0]
