"""Follows the README and each page of docs/ from top to bottom. docs/internals/testing.md has the rules."""

import re
import shlex
import shutil
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path

import click
import huggingface_hub.constants
import pytest
from support.doc_pages import DOCS, blocks_of, commands_in, matches
from support.stand_ins import SMOL, write_stand_ins

from vyrec.cli import COMMANDS, main, opt

ROOT = DOCS.parent
FOLLOWED_BY_OTHER_TESTS = ("tutorial.md", "kernels.md")
PAGES = ["../README.md", *sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))]
WITH_TRAINED_WEIGHTS = ("../README.md", "python.md")
NOT_COMMANDS = ("text", "mlir", "asm", "c", "json", "toml", "mermaid")
NOT_RUN = {
    "needs a GPU": r"^vyrec (devices|(run|tune) .*--target (cuda|vulkan))",
    "needs several hosts, or a model of many layers": r"^mpirun ",
    "searches for minutes": r"^vyrec tune [^-]",
    "would be open to other machines": r"^vyrec serve .*--host 0.0.0.0",
    "would change what is installed or downloaded": r"^(pip|apt|hf) ",
    "runs this suite or another": r"^pytest\b",
    "is not free to install": r"^claude$",
}
"""Any other command is run."""
OTHER_PROGRAMS_FLAGS = {"--card", "--fuzz", "--fuzz-target", "--thorough", "--pdb", "--gpus"}
USUAL_ADDRESS = "127.0.0.1:8000"


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return write_stand_ins(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture(scope="module")
def compile_cache(tmp_path_factory):
    """Not the session's, since a page clears the tuned schedules."""
    return tmp_path_factory.mktemp("cache")


class Reader:
    """Does what a page shows, in the current folder."""

    def __init__(self, cli, monkeypatch, pytestconfig, servers):
        self.cli, self.monkeypatch, self.pytestconfig, self.servers = cli, monkeypatch, pytestconfig, servers
        self.variables, self.address = {"__name__": "__main__"}, None

    def follow(self, block):
        language, text = block["language"], block["text"]
        if block["file"] and Path(block["file"]).suffix:
            Path(block["file"]).write_text(text)
        if language == "python":
            exec(self.addressed(text), self.variables)
        elif language == "sh":
            for command in text.replace("\\\n", "").splitlines():
                self.run(command)
        elif language == "console":
            assert text.startswith("$ ")
            for command, shown in commands_in(block):
                output = self.run(command)
                assert matches(output, shown), f"$ {command}\n{output}"
        else:
            assert language in NOT_COMMANDS and not re.search(r"^(\$ |vyrec[ -]|import )", text, re.MULTILINE), text

    def addressed(self, text):
        """Whatever listens on the usual port is not ours."""
        assert self.address or USUAL_ADDRESS not in text, "the page has not started a server"
        return text.replace(USUAL_ADDRESS, str(self.address))

    def run(self, command):
        """Gives its standard output."""
        print("$", command)
        command = self.addressed(command)
        program, *words = shlex.split(command, comments=True)
        if any(re.search(pattern, command) for pattern in NOT_RUN.values()):
            for part in re.split(" && | : ", command):
                self.parse(*shlex.split(part, comments=True))
        elif program == "export":
            for word in words:
                self.monkeypatch.setenv(*word.split("=", 1))
        elif (program, *words[:1]) == ("vyrec", "serve"):
            self.serve(words)
        elif program == "vyrec" and not re.search(r"[|<$&]", command):  # A new process would cost seconds.
            words, file = (words[:-2], words[-1]) if ">" in words else (words, None)
            output = self.cli(*words, stdin="").stdout
            if not file:
                return output
            Path(file).write_text(output)
        else:
            return output_of("bash", "-o", "pipefail", "-c", command)
        return ""

    def serve(self, words):
        server = subprocess.Popen(["vyrec", *words, "--port", "0"], stderr=subprocess.PIPE, text=True)
        self.servers.enter_context(server)
        self.servers.callback(server.kill)
        for line in server.stderr:
            print(line, end="")
            if found := re.search(r"serving .* at http://(\S+)/v1", line):
                self.address = found[1]
                return
        pytest.fail("The server did not start.")

    def parse(self, program, *words):
        if program == "vyrec":
            command_of(words[0]).make_context(words[0], list(words[1:]))
        elif program == "mpirun" or "vyrec" in words:
            self.parse(*words[words.index("vyrec") :])
        elif program == "pytest":
            for word in words:
                if word.startswith("-"):
                    self.pytestconfig.getoption(word)
                assert not word.startswith("test/") or (ROOT / word).exists()
        elif program in ("pip", "hf"):
            output_of(program, *words, "--help")
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert {*",".join(re.findall(r"\.\[(.*)\]", " ".join(words))).split(",")} <= {"", *extras}
        else:
            assert program in ("apt", "claude")


def command_of(name):
    return main.get_command(click.Context(main), name)


def output_of(*command):
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if page not in FOLLOWED_BY_OTHER_TESTS])
def test_what_a_page_shows_works(page, stand_ins, compile_cache, cli, monkeypatch, pytestconfig, tmp_path):
    shutil.copytree(stand_ins, ".", symlinks=True, dirs_exist_ok=True)
    if page in WITH_TRAINED_WEIGHTS:
        Path(SMOL).unlink()
    else:
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        for name, value in {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("VYREC_CACHE", str(compile_cache))
    with ExitStack() as servers:
        reader = Reader(cli, monkeypatch, pytestconfig, servers)
        for block in blocks_of(page):
            reader.follow(block)


@pytest.mark.parametrize("page", PAGES)
def test_no_block_is_overlooked(page):
    """As one without a language would be, or an indented one."""
    assert len(re.findall(r"```|~~~", (DOCS / page).read_text("utf-8"))) == 2 * len(blocks_of(page))


def test_the_flags_in_sentences_and_tables_exist():
    commands = [opt.main, *map(command_of, COMMANDS)]
    flags = {flag for command in commands for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    shown = {
        (page, flag)
        for page in PAGES
        for code in re.findall(r"`((?:vyrec|--)[^`]*)`", (DOCS / page).read_text("utf-8"))
        for flag in re.findall(r"--[a-z][a-z-]*", code)
    }
    known = {*flags, "--help", "--my-pass", *OTHER_PROGRAMS_FLAGS}
    assert shown and sorted((page, flag) for page, flag in shown if flag not in known) == []
