"""Writes the pages of docs/ that follow from the definitions: `python tools/generate_reference.py`."""

from pathlib import Path

from reference import api, ir

DOCS = Path(__file__).parent.parent / "docs"
PAGES = {"reference.md": ir.generate, "api.md": api.generate}

if __name__ == "__main__":
    for name, generate in PAGES.items():
        (DOCS / name).write_text(generate(), "utf-8")
