"""What other programs do to a file that vyrec is using."""

import os
import shutil


def other_bytes(path):
    """The same header, and zeros for the later half of the weights."""
    data = path.read_bytes()
    return data[: len(data) // 2].ljust(len(data), b"\0")


def overwrite(path):
    """In place, with the size and the times kept, as by `rsync --inplace --times`."""
    status, data = path.stat(), other_bytes(path)
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def overwrite_and_chmod(path):
    """As by `cp -p`."""
    overwrite(path)
    path.chmod(0o400)


def replace(path):
    (new := path.with_name("new")).write_bytes(other_bytes(path))
    shutil.copystat(path, new)
    new.replace(path)


def truncate(path):
    os.truncate(path, 0)


def before_next_call(monkeypatch, owner, name, act):
    original, acts = getattr(owner, name), [act]

    def call(*arguments, **options):
        while acts:
            acts.pop()()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, call)
