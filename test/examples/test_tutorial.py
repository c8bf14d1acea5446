"""Follows docs/tutorial.md as it is written, and holds each command to the output that it shows."""

import shutil
import subprocess

from support import write_hub
from support.doc_pages import blocks_of, commands_in, matches

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def test_tutorial(tiny, tmp_path, own_site):
    folder = tmp_path / "tutorial"
    # A folder wins over a hub id, so a tiny model stands in for the download.
    granite = write_hub(folder / GRANITE, "granitemoe", num_hidden_layers=1)
    for file in tiny.glob("tokenizer*.json"):
        shutil.copy(file, granite)

    for block in blocks_of("tutorial.md"):
        if block["language"] != "console":
            assert block["file"], f"the tutorial does not say where to save this:\n{block['text']}"
            (folder / block["file"]).parent.mkdir(exist_ok=True)
            (folder / block["file"]).write_text(block["text"])
            continue
        for command, shown in commands_in(block):
            run = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command], cwd=folder, env=own_site, capture_output=True, text=True
            )
            assert run.returncode == 0 and matches(run.stdout, shown), f"$ {command}\n{run.stdout}{run.stderr}"
    assert list((tmp_path / "site").glob("*.dist-info")), "the tutorial ends with an installed plugin"
