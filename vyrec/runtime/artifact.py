"""Compiled code with its manifest, and the folder that holds the two."""

import fcntl
import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vyrec.errors import ArtifactError
from vyrec.formats.model_folders import is_model_file, model_file_in
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.manifest.upgrade import upgraded
from vyrec.runtime.publishing import SCRATCH_PREFIX, Writer, locked, publish

FORMAT_VERSION = 6
"""Raise it with any change to the manifest or to the way that code is called."""
READABLE_VERSIONS = (1, 2, 3, 4, 5, FORMAT_VERSION)
"""`manifest/upgrade.py` migrates the older ones."""
VERSION_KEY = "vyrec_format"
MANIFEST = "manifest.json"
CODE_NAME = re.compile(r"code-[0-9a-f]{16}\.o")
COMPILE_AGAIN = "Compile it again with `vyrec compile`."


@dataclass(frozen=True)
class Artifact:
    manifest: Manifest
    code: bytes
    """Object code for a CPU; for a GPU, the SPIR-V or PTX modules of the manifest's kernels."""

    @property
    def host(self) -> "Artifact | None":
        start = sum(kernel.code_bytes for kernel in self.manifest.kernels.values())
        return Artifact(self.manifest.host, self.code[start:]) if self.manifest.host else None

    def code_of(self, name: str) -> bytes:
        """Of a GPU's kernel."""
        kernel = self.manifest.kernels[name]
        return self.code[kernel.code_offset : kernel.code_offset + kernel.code_bytes]

    def has_same(self, name: str, other: "Artifact") -> bool:
        return name in other.manifest.kernels and self.code_of(name) == other.code_of(name)


def checksum(manifest: Any, code: bytes) -> str:
    """Native code trusts the manifest's sizes, so neither may change without the other."""
    return hashlib.sha256(json.dumps(manifest).encode() + code).hexdigest()


def code_name(digest: str) -> str:
    return f"code-{digest[:16]}.o"


def as_lines(value: Any, indent: str = "") -> str:
    """JSON with a line for each record of a list. Python's `indent` gives each number one, and takes far longer."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        entries = (f"{inner}{json.dumps(key)}: {as_lines(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def read_header(folder: Path) -> dict[str, Any] | None:
    """The contents of the folder's manifest.json, if vyrec wrote it."""
    try:
        header = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return header if isinstance(header, dict) and VERSION_KEY in header else None


def code_files(folder: Path) -> list[Path]:
    return [path for path in folder.glob("code-*.o") if CODE_NAME.fullmatch(path.name)]


def is_artifact(folder: Path) -> bool:
    """Either of the two files is enough, so that a damaged artifact can be reported and replaced."""
    return os.path.isdir(folder) and (bool(code_files(folder)) or read_header(folder) is not None)


def read_artifact(folder: Path) -> Artifact:
    with locked(folder, fcntl.LOCK_SH):  # A writer removes the code that the older manifest names.
        return read_files(folder)


def read_files(folder: Path) -> Artifact:
    if (header := read_header(folder)) is None:
        raise ArtifactError(f"{folder / MANIFEST} is missing, unreadable or damaged. {COMPILE_AGAIN}")
    if (version := header.pop(VERSION_KEY)) not in READABLE_VERSIONS:
        raise ArtifactError(
            f"{folder} has artifact format {version}, but this vyrec reads 1 to {FORMAT_VERSION}. {COMPILE_AGAIN}"
        )
    digest = str(header.pop("checksum", ""))
    try:
        code = (folder / code_name(digest)).read_bytes()
    except (OSError, ValueError):
        raise ArtifactError(f"{folder / code_name(digest)} is missing or unreadable. {COMPILE_AGAIN}") from None
    if checksum(header, code) != digest:
        raise ArtifactError(f"{folder} is damaged or was edited: its checksum does not match. {COMPILE_AGAIN}")
    try:
        return Artifact(Manifest.model_validate(upgraded(header, version)), code)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise ArtifactError(f"{folder / MANIFEST} has no valid {place}. {COMPILE_AGAIN}") from None
    except (LookupError, TypeError, AttributeError):
        raise ArtifactError(f"{folder / MANIFEST} is not of artifact format {version}. {COMPILE_AGAIN}") from None


def check_destination(folder: Path) -> None:
    if is_model_file(folder.name) or model_file_in(folder):
        raise ArtifactError(f"{folder} holds a model, or is named like one. Choose another folder with -o.")
    if not os.path.lexists(folder) or is_artifact(folder):
        return
    if not os.path.isdir(folder) or any(not path.name.startswith(SCRATCH_PREFIX) for path in folder.glob("*")):
        raise ArtifactError(f"{folder} exists and is not a vyrec artifact. Choose a new or empty folder with -o.")


def write_artifact(artifact: Artifact, folder: Path) -> None:
    """A reader finds the old artifact or the new one, never a mixture. Other files in the folder stay."""

    def older_code() -> list[Path]:
        check_destination(folder)
        return code_files(folder)

    manifest = artifact.manifest.model_dump()
    digest = checksum(manifest, artifact.code)
    header = {VERSION_KEY: FORMAT_VERSION, "checksum": digest, **manifest}
    # The code's name is new, and the manifest comes last: that one rename is the switch.
    writers: dict[str, Writer] = {
        code_name(digest): lambda file: file.write(artifact.code),
        MANIFEST: lambda file: file.write(f"{as_lines(header)}\n".encode()),
    }
    publish(folder, writers, older_code)
