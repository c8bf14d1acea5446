"""What the Markdown files link to or name is there, and so are the pages that the code names."""

import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = ("docs", "examples", "benchmarks")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])
MANUAL = [page for page in PAGES if page.is_relative_to(ROOT / "docs") or page.name == "CONTRIBUTING.md"]


def name_of(path):
    return str(path.relative_to(ROOT))


@cache
def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


@cache
def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each as it is written, with its file and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def exists(file, anchor):
    return file.exists() and (not anchor or anchor in anchors_of(file))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [link for link, file, anchor in links_of(page) if not exists(file, anchor)] == []


def test_the_readme_or_the_page_on_performance_lists_every_page():
    listed = {file for index in ("README.md", "docs/performance.md") for _, file, _ in links_of(ROOT / index)}
    assert [name_of(page) for page in MANUAL if page not in listed] == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_the_manual_names_real_files(page):
    """A path may start in the package, or in a folder of it."""
    bases = [ROOT, ROOT / "vyrec", *(ROOT / "vyrec").iterdir()]
    paths = re.findall(r"[` ]((?:[a-z0-9_]+/)+(?:[a-z0-9_]+\.(?:py|md))?)[` ]", prose_of(page))
    ours = [path for path in paths if any((base / path.split("/")[0]).is_dir() for base in bases)]
    assert [path for path in ours if not any((base / path).exists() for base in bases)] == []


def test_the_code_names_real_pages():
    code = [file for folder in ("vyrec", "tools", "test", *FOLDERS) for file in (ROOT / folder).rglob("*.py")]
    named = {
        (name_of(file), *match)
        for file in [*code, *ROOT.glob("*.toml")]
        for match in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", file.read_text("utf-8"))
    }
    assert named and [each for each in named if not exists(ROOT / each[1], each[2])] == []
