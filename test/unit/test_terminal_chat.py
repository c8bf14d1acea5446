"""The chat as a person has it: in a terminal, with keys and signals."""

import re
import stat
import subprocess
import termios

import pytest
from support.terminals import AT_PROMPT, PATIENCE, add_markers, chatting
from support.tiny_runs import write_tiny

from vyrec.cli import history
from vyrec.cli.answers import VISIBLE
from vyrec.cli.chat import command_in

UP, LEFT, CTRL_A, CTRL_C, CTRL_D, CTRL_R = "\x1b[A", "\x1b[D", "\x01", "\x03", "\x04", "\x12"
DIMMED = re.compile(r"\x1b\[2m(.*?)\x1b\[0m", re.DOTALL)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def prompt_of(*texts, system=None):
    turns = "".join(f"{('user', 'assistant')[number % 2]}: {text}\n" for number, text in enumerate(texts))
    return f"system: {system}\n" * bool(system) + f"{turns}assistant:"


@pytest.fixture(scope="module")
def source(tmp_path_factory, tiny_logits):
    return add_markers(write_tiny(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def shared(source, tmp_path_factory):
    with chatting(tmp_path_factory.mktemp("home"), source, "--speculate", "off") as terminal:
        terminal.expect(AT_PROMPT)
        yield terminal


@pytest.fixture
def chat(shared):
    shared.turn("/system -\r", "removed")
    shared.turn("/clear\r", "cleared")
    return shared


def test_editing_recalling_and_searching(chat):
    shown = chat.turn(f"bd{LEFT}c{CTRL_A}a\r")
    assert re.search(r"ok\r\n.*2 tokens at [\d,.]+ tokens/s, first after [\d.]+ s, context", shown)
    chat.turn(f"{UP}e\r")
    chat.turn("one\x1b\rtwo\r")
    chat.turn(f"{CTRL_R}cde\r\r")
    assert chat.prompts[-1] == prompt_of("abcd", "ok", "abcde", "ok", "one\ntwo", "ok", "abcde")


def test_a_paste_is_one_turn_even_during_an_answer(chat):
    chat.turn(pasted("/clear\rtwo\r") + "three\r")
    assert chat.prompts[-1] == prompt_of("/clear\ntwo\nthree")
    chat.type("forever\r")
    shown = chat.expect(r"\.\.")
    assert shown.rindex("\x1b[?2004h") > shown.rindex("\x1b[?2004l")  # So the terminal marks a paste.
    chat.turn(CTRL_C)


def test_commands(chat):
    count = len(chat.prompts)
    assert all(name in chat.turn("/he\t\r", "clear the line") for name in ("/clear", "/system", "/bye"))
    chat.turn("/claer\r", "The commands are /clear")
    chat.turn("/bye now\r", "/bye takes no text")
    chat.turn("one\r")
    chat.turn("/system " + pasted("Be\rbrief.") + "\r", "is set")
    chat.turn("/system " + pasted("x" * 2000) + "\r", "error: The prompt")
    chat.turn("/system\r", "Be\r\nbrief")
    chat.turn(" /two\r")
    chat.turn("/Clear\r", "cleared")
    chat.turn("three\r")
    system = {"system": "Be\nbrief."}
    expected = [prompt_of("one"), prompt_of("one", "ok", " /two", **system), prompt_of("three", **system)]
    assert chat.prompts[count:] == expected


@pytest.mark.parametrize("line", ["/etc/hosts has what?", "/* code */", "// code", "/no_think", "a /help"])
def test_what_only_looks_like_a_command(line):
    assert command_in(line) is None


def test_ctrl_c_keeps_the_chat_and_what_was_said(chat):
    chat.turn("one\r")
    chat.type("forever\r")
    shown = chat.expect(r"\.\.\.") + chat.turn(CTRL_C, "Stopped: ")
    chat.type("hang\r")
    chat.expect("hanging")
    chat.turn(CTRL_C, "left out")
    chat.turn(CTRL_C, "Ctrl-D or /bye")
    chat.turn(pasted("x" * 2000) + "\r", "error: The prompt")
    chat.turn(f"dropped{CTRL_C}two\r")
    assert chat.prompts[-1] == prompt_of("one", "ok", "forever", re.search(r"\.{3,}", shown)[0], "two")


def test_reasoning_is_a_dimmed_paragraph(chat):
    shown = chat.turn("say (think)|so|then |(/think)||yes\r", "yes\r\n")
    answer = shown[shown.rindex("\x1b[?2004h") :].removeprefix("\x1b[?2004h")
    assert "".join(DIMMED.findall(answer)) == "so\r\nthen" and DIMMED.sub("", answer) == "\r\n\r\nyes\r\n"


def test_a_model_cannot_drive_the_terminal(chat):
    shown = chat.turn("say (think)^[2J(/think)^]0;title\r")
    assert "\x1b[2J" not in shown and "\N{SYMBOL FOR ESCAPE}]0;title" in shown
    controls = "".join(map(chr, [*range(0x20), *range(0x7F, 0xA0)]))
    assert [character for character in controls.translate(VISIBLE) if not character.isprintable()] == ["\t", "\n"]


def test_history_outlasts_a_chat_and_the_terminal_is_left_as_it_was(source, tmp_path):
    with chatting(tmp_path, source) as first:
        first.expect(AT_PROMPT)
        first.turn("say ^[31m\r")
        first.type(CTRL_D)
        assert first.process.wait(PATIENCE) == 0 and termios.tcgetattr(first.master) == first.usual
    assert stat.S_IMODE((tmp_path / "vyrec" / "history").stat().st_mode) == 0o600
    with chatting(tmp_path, source, stdout=subprocess.PIPE) as second:
        second.expect(AT_PROMPT)
        second.turn(f"{UP}\r")
        second.type("/bye\r")
        assert second.process.communicate(timeout=PATIENCE)[0] == b"\x1b[31m\n" and second.process.returncode == 0
        assert second.expect(r"2004h(?s:.*)2004l$")


def test_the_chat_ends_quietly_once_the_shell_has_taken_the_terminal_back(source, tmp_path):
    with chatting(tmp_path, source, "--speculate", "off") as terminal:
        terminal.expect(AT_PROMPT)
        terminal.type("background\r")
        assert terminal.process.wait(PATIENCE) == 0 and len(terminal.prompts) == 1


def test_a_pipe_has_no_commands_and_no_history(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    result = cli("run", tiny, "--max-tokens", 0, stdin="/bye\n/help\n")
    assert (result.stdout, result.stderr) == ("\n\n", "") and not (tmp_path / "vyrec").exists()


def test_the_history_stays_small_and_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(history, "MOST_BYTES", 1000)
    first, messages = history.PrivateHistory(), [f"{number}\n# more" for number in range(40)]
    for message in (*messages, "x" * 70_000):
        first.store_string(message)
    (path := tmp_path / "vyrec" / "history").chmod(0o644)
    kept = history.PrivateHistory().load_history_strings()
    assert 5 < len(kept) < 20 and kept == messages[::-1][: len(kept)]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_history_that_cannot_be_written_costs_one_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "vyrec").touch()
    (broken := history.PrivateHistory()).append_string("one")
    assert broken.get_strings() == ["one"] and capsys.readouterr().err.count("warning: the history") == 1
