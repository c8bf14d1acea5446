"""`vyrec run` in a process of its own, on a pseudo-terminal. Run as a script, this is that process.

Its model says what follows "say " in the last message, with `^|()` for an escape, a newline, `<` and `>`. It answers
"forever" with dots, never begins to answer "hang", and says "ok" to all else. At "background" it also gives the
terminal to another job. It notes each prompt in a file.
"""

import fcntl
import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import numpy as np

from vyrec.cli import main
from vyrec.engine.requests import EngineRequest
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell

PATIENCE = 60
AT_PROMPT = r"\x1b\[\?25h"
"""The line editor shows the cursor once it has drawn its prompt."""


def add_markers(folder):
    """To the tokenizer of `write_tiny`."""
    ids = {spell(bytes([byte])): index for index, byte in enumerate([*range(32, 127), 10, 27, 7])}
    ids |= {"<think>": 98, "</think>": 99, "<end>": 100}
    added = [("<think>", False), ("</think>", False), ("<end>", True)]
    byte_level_bpe(ids, [], GPT2, added).save(str(folder / "tokenizer.json"))
    config = json.loads((path := folder / "tokenizer_config.json").read_text())
    path.write_text(json.dumps(config | {"eos_token": "<end>"}))
    return folder


class Terminal:
    def __init__(self, process, master, usual, log):
        self.process, self.master, self.usual, self._log, self._unread = process, master, usual, log, ""

    def expect(self, pattern):
        """All that is shown up to the end of its next match."""
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self.master], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self.master, 1 << 16).decode(errors="replace")
        shown, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return shown

    def type(self, keys):
        os.write(self.master, keys.encode())

    def turn(self, keys, end=r"context \d+/"):
        """What is shown after `keys`, up to `end`. It then waits for the next prompt."""
        self.type(keys)
        shown = self.expect(end)
        self.expect(AT_PROMPT)
        return shown

    @property
    def prompts(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]


@contextmanager
def chatting(home, *arguments, **streams):
    def own_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits it ignored.
        fcntl.ioctl(0, termios.TIOCSCTTY)

    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (50, 200))
    usual = termios.tcgetattr(slave)
    (log := home / "prompts").write_text("")
    environment = os.environ | {"XDG_STATE_HOME": str(home), "TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"}
    command = [sys.executable, "-P", __file__, log, "run", *map(str, arguments)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave) | streams
    with subprocess.Popen(
        command, env=environment, start_new_session=True, preexec_fn=own_terminal, **streams
    ) as process:
        try:
            yield Terminal(process, master, usual, log)
        finally:
            process.kill()
            os.close(slave)
            os.close(master)


def scripted(request, _):
    tokenizer, said = request.completion.tokenizer, request.completion.tokens
    prompt = tokenizer.decode(request.full_prompt)
    if not said:
        with open(LOG, "a") as log:
            print(json.dumps(prompt), file=log)
    asked = prompt.rpartition("user: ")[2].removesuffix("\nassistant:")
    if asked == "hang":
        print("hanging", flush=True)
        time.sleep(PATIENCE)
    if asked == "background" and not said:
        os.tcsetpgrp(0, subprocess.Popen(["sleep", str(PATIENCE)], process_group=0).pid)  # The hang-up ends it.
    if asked == "forever":
        time.sleep(0.05)
    text = asked[4:].translate(str.maketrans("^|()", "\x1b\n<>")) if asked.startswith("say ") else "ok"
    logits = np.zeros(tokenizer.vocab_size, np.float32)
    logits[tokenizer.encode("." * 999 if asked == "forever" else f"{text}<end>")[len(said)]] = 99
    return CHOOSE(request, logits)


if __name__ == "__main__":
    LOG, CHOOSE, EngineRequest.choose = sys.argv.pop(1), EngineRequest.choose, scripted
    main()
