"""These tests need Debian's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross."""

import pytest
from support.emulation import emulate


@pytest.fixture
def emulated(monkeypatch):
    emulate(monkeypatch)
