"""What a server in this process logs."""

import logging
from types import SimpleNamespace

import pytest


@pytest.fixture
def logged(caplog, monkeypatch):
    """Gives the server's notes, and its lines for requests once there are `count` of those."""
    from support.serving import wait_until  # Other suites need no clients.
    from vyrec.server import log

    monkeypatch.setattr(log, "noted", set())
    caplog.set_level(logging.INFO, log.log.name)

    def messages(level):
        return [each.getMessage() for each in caplog.records if (each.name, each.levelno) == (log.log.name, level)]

    def lines(count=1):
        wait_until(lambda: len(messages(logging.INFO)) >= count)
        return messages(logging.INFO)

    return SimpleNamespace(notes=lambda: messages(logging.WARNING), lines=lines)
