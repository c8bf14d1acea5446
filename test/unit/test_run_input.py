"""All that is piped, typed or pasted into `vyrec run` reaches the model, and a full chat still has room to answer."""

import os
import pty
import subprocess
import sys
import termios
from threading import Thread

import pytest

import vyrec
from vyrec.cli import input as piped
from vyrec.cli import keyboard
from vyrec.engine.conversation import Conversation

GREEDY = ("--temperature", 0, "--max-tokens", 6)


def user(text):
    return {"role": "user", "content": text}


@pytest.mark.parametrize(
    ("flags", "given", "asked"),
    [
        ([], "\ufeffone\r\ntwo\r\n", [user("one\ntwo\n\nSum up.")]),
        (["--raw"], "\ufeffone\r\n", "one\nSum up."),
        ([], "\n", [user("Sum up.")]),
    ],
)
def test_piped_text_comes_before_the_prompt(cli, tiny, monkeypatch, flags, given, asked):
    prompts, generate = [], vyrec.Model.generate
    monkeypatch.setattr(
        vyrec.Model, "generate", lambda *some, **more: prompts.append(some[1]) or generate(*some, **more)
    )
    cli("run", tiny, "--prompt", "Sum up.", *flags, *GREEDY, stdin=given.encode())
    assert prompts == [asked]


@pytest.mark.parametrize("flags", [[], ["--prompt", "a"]])
def test_piped_text_is_bounded_and_utf_8(cli, tiny, monkeypatch, flags):
    monkeypatch.setattr(piped, "LONGEST_PROMPT", 10)
    assert "limit of 10 bytes" in cli("run", tiny, *flags, *GREEDY, stdin=b"a" * 11, code=1).stderr
    assert "not UTF-8" in cli("run", tiny, *flags, *GREEDY, stdin=b"\xff", code=1).stderr


def test_a_closed_or_unreadable_input_is_no_text(monkeypatch):
    with open(os.open(os.devnull, os.O_WRONLY)) as as_nohup_leaves_it:
        for stdin in (as_nohup_leaves_it, None):
            monkeypatch.setattr(sys, "stdin", stdin)
            assert piped.PipedText().read() == ""
    assert list(piped.piped_lines()) == []


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of standard input."""
    monkeypatch.setattr(piped, "QUIET_SECONDS", 0)
    monkeypatch.setattr(piped, "POLL_SECONDS", 0.01)
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as end:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield end


def test_a_pipe_that_is_only_held_open_is_left_but_late_text_is_an_error(pipe):
    text = piped.PipedText()
    assert text.read() == ""
    text.check_none_came_late()
    pipe.write(b"late")
    with pytest.raises(vyrec.InputError, match="does not know of it"):
        text.check_none_came_late()


def test_a_slow_command_in_a_pipeline_is_awaited(pipe):
    with subprocess.Popen(["sh", "-c", "sleep 0.3; echo slow"], stdout=pipe):
        pipe.close()
        assert piped.PipedText().read() == "slow\n"


def test_a_command_that_ends_while_it_is_looked_for_is_heard(pipe, monkeypatch):
    monkeypatch.setattr(piped, "has_producer", lambda _: pipe.write(b"just in time") and pipe.close())
    assert piped.PipedText().read() == "just in time"


def test_a_long_paste_arrives_whole_even_before_the_prompt(monkeypatch):
    paste = "é\t" + "word " * 1200
    master, slave = pty.openpty()
    with open(slave) as stdin, open(master, "wb") as terminal:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(os, "ttyname", lambda _: os.devnull)  # Nobody reads the screen.
        usual = termios.tcgetattr(stdin)
        with keyboard.typed_lines(keeps_history=False) as lines:
            keys = f"{paste}\r\x1b[200~one\rtwo\x1b[201~\r\x04".encode()
            Thread(target=lambda: terminal.write(keys) and terminal.flush(), daemon=True).start()
            assert list(lines) == [paste, "one\ntwo"]
        assert termios.tcgetattr(stdin) == usual


def test_what_was_typed_before_the_command_started_counts(monkeypatch, capsys):
    master, slave = pty.openpty()
    with open(slave) as stdin, open(master, "wb", buffering=0) as terminal:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(keyboard, "is_readable", lambda _: piped.is_readable(60))
        terminal.write(b"a" * 5000 + b"\none\n\x04")
        with keyboard.typed_lines(keeps_history=False) as lines:
            assert list(lines) == ["one"] and "Paste it again" in capsys.readouterr().err


@pytest.fixture(scope="module")
def model(tiny):
    with vyrec.load(tiny, context=100) as model:
        yield model


def answers(model, questions, **options):
    conversation = Conversation(model, temperature=0, **options)
    for question in questions:
        generation = conversation.ask(question)
        list(generation)
        conversation.remember(question, generation.message)
        yield generation, conversation.take_forgotten()


@pytest.mark.parametrize(("max_tokens", "length"), [(20, 20), (60, 60), (1000, 82), (None, 82)])
def test_old_turns_give_way_to_the_answer(model, max_tokens, length):
    assert [len(each.tokens) for each, _ in answers(model, "abcd", max_tokens=max_tokens)] == [length] * 4


def test_no_turn_is_forgotten_without_need(model):
    assert [count for _, count in answers(model, "abcdef", max_tokens=5)] == [0, 0, 0, 0, 1, 1]


def test_an_answer_that_outgrows_its_room_goes_on_from_the_shorter_prompt(model):
    conversation = Conversation(model, temperature=0)
    conversation.remember("a" * 30, {"role": "assistant", "content": "b"})
    generation = conversation.ask("c")
    room = model.context - len(generation.prompt_tokens)
    text = "".join(generation)
    assert text[room:] == "".join(model.generate(f"user: c\nassistant:{text[:room]}", temperature=0)) != ""
