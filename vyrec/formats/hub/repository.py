"""One commit of a repository on the Hugging Face hub, and what the hub's cache holds of it."""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TypeVar

from huggingface_hub import (
    HfApi,
    constants,
    get_cached_repo_tree,
    get_hf_file_metadata,
    get_session,
    hf_hub_download,
    hf_hub_url,
)
from huggingface_hub.errors import (
    CachedRepoTreeNotFoundError,
    GatedRepoError,
    HFValidationError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from vyrec.errors import CheckpointError, Error
from vyrec.formats.hub.names import COMMIT, HubName

CONNECTIONS = 8
LOG_IN = "run `hf auth login`, or set HF_TOKEN, with a token that may read it"
Result = TypeVar("Result")


class HubError(CheckpointError):
    """The hub could not be asked, or refused."""

    def __init__(self, finding: str, reason: str, cure: str) -> None:
        super().__init__(finding, reason, cure)
        self.finding, self.reason, self.cure = finding, reason, cure

    def __str__(self) -> str:
        return f"{self.finding}. {self.cure}"


@dataclass(frozen=True)
class Snapshot:
    name: HubName
    """As it was asked for."""
    commit: str
    listing: tuple[str, ...] | None
    """All files of the commit. None if only the cache was asked, and the program that filled it kept no list."""
    is_online: bool

    @property
    def pinned(self) -> HubName:
        return replace(self.name, revision=self.commit)

    @property
    def folder(self) -> Path:
        return home_of(self.name) / "snapshots" / self.commit

    @property
    def files(self) -> Sequence[str]:
        if self.listing is not None:
            return self.listing
        return sorted(path.relative_to(self.folder).as_posix() for path in self.folder.rglob("*") if not path.is_dir())

    def missing(self, files: Iterable[str]) -> list[str]:
        return [file for file in files if not os.path.isfile(self.folder / file)]

    def is_known_to_lack(self, file: str) -> bool:
        """The client notes each file that it asked for in vain."""
        return file not in self.files and (
            self.listing is not None or (home_of(self.name) / ".no_exist" / self.commit / file).exists()
        )

    def fetch(self, files: Sequence[str]) -> None:
        """It also stores the commit's listing, by which a cache is later known to be complete."""
        if self.is_online and (missing := self.missing(files)):
            with explaining_failures(self.name):
                each_at_once(partial(hf_hub_download, self.name.repository, revision=self.commit), missing)
        if missing := self.missing(files):
            raise HubError(
                f"{self.name}: {missing[0]} did not arrive", "a file did not arrive", "Check the connection."
            )
        if self.is_online and files and cached_listing(self.name, self.commit) is None:
            with suppress(OSError):  # A cache may be read-only.
                (path := listing_of(self.name, self.commit)).parent.mkdir(exist_ok=True)
                path.write_text(json.dumps(self.listing))

    def check_serves(self, file: str, timeout: float) -> None:
        """A hub may list a model, yet refuse its files or stall on them."""
        with explaining_failures(self.name):
            get_hf_file_metadata(hf_hub_url(self.name.repository, file, revision=self.commit), timeout=timeout)

    def check_room(self, files: Sequence[str]) -> None:
        """Files that another commit shares take none."""

        def size_of(file: str) -> int:
            found = hf_hub_download(self.name.repository, file, revision=self.commit, dry_run=True)
            return (found.file_size or 0) * found.will_download

        with explaining_failures(self.name):
            needed = sum(each_at_once(size_of, self.missing(files)))
            free = shutil.disk_usage(next(filter(os.path.isdir, self.folder.parents))).free
        if needed > free:
            raise CheckpointError(
                f"{self.name} needs {needed:,} bytes in {home_of(self.name).parent}, but that disk has {free:,} free. "
                "Free some, or set HF_HUB_CACHE to a folder on another disk."
            )

    def start_of(self, file: str, size: int) -> tuple[bytes, int]:
        """A file's first `size` bytes or more, and its whole size. Nothing is stored."""
        url = hf_hub_url(self.name.repository, file, revision=self.commit)
        headers = build_hf_headers() | {"Range": f"bytes=0-{size - 1}", "Accept-Encoding": "identity"}
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
        with (
            explaining_failures(self.name),
            get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=timeout) as response,
        ):
            hf_raise_for_status(response)
            start = bytearray()
            for chunk in response.iter_bytes():
                start += chunk
                if len(start) > size:  # A mirror may ignore the range.
                    break
            whole = response.headers.get("Content-Range") or response.headers.get("Content-Length", "")
            if not (total := whole.rpartition("/")[2]).isdigit():  # A mirror may stream the file.
                return bytes(start), get_hf_file_metadata(url).size or 0
            return bytes(start), int(total)

    def remember(self, *, is_whole: bool) -> None:
        """Lets the revision be found offline. Other programs follow its ref too, so a part never displaces a model."""
        if not self.is_online or self.name.is_pinned:
            return
        ref, history, earlier = ref_of(self.name), history_of(self.name), commit_in_ref(self.name)
        with suppress(OSError):  # A cache may be read-only.
            history.mkdir(parents=True, exist_ok=True)
            for commit in filter(None, (earlier, self.commit)):
                if not (history / commit).exists():
                    (history / commit).touch()
            if earlier != self.commit and (is_whole or earlier is None):
                ref.parent.mkdir(parents=True, exist_ok=True)
                with NamedTemporaryFile("w", dir=history, delete=False) as file:
                    file.write(self.commit)
                shutil.copymode(history / self.commit, file.name)
                os.replace(file.name, ref)


def current_snapshot(name: HubName, timeout: float) -> Snapshot:
    with explaining_failures(name):
        # Downloads always state a revision, so a mirror may lack the route without one.
        info = HfApi().model_info(name.repository, revision=name.revision_or_main, timeout=timeout)
        if not COMMIT.fullmatch(commit := info.sha or "") or name.is_pinned and commit != name.revision:
            raise ValueError(f"it answered with the commit {commit!r:.60}")
        return Snapshot(name, commit, tuple(file.rfilename for file in info.siblings or ()), is_online=True)


def cached_snapshots(name: HubName) -> list[Snapshot]:
    """Of the commits that the revision is known to have stood for, the latest first. Never uses the network."""
    commits = [name.revision if name.is_pinned else commit_in_ref(name)]
    with suppress(OSError):
        commits += [path.name for path in sorted(history_of(name).iterdir(), key=os.path.getmtime, reverse=True)]
    known = dict.fromkeys(commit for commit in commits if commit and COMMIT.fullmatch(commit))
    snapshots = (Snapshot(name, commit, cached_listing(name, commit), is_online=False) for commit in known)
    return [snapshot for snapshot in snapshots if os.path.isdir(snapshot.folder)]


def home_of(name: HubName) -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser().resolve() / f"models--{name.repository.replace('/', '--')}"


def ref_of(name: HubName) -> Path:
    return home_of(name) / "refs" / name.revision_or_main


def history_of(name: HubName) -> Path:
    """It has an empty file for each commit. The ref holds only one, and any program that fetches a file moves it."""
    return home_of(name) / ".vyrec-refs" / name.revision_or_main


def commit_in_ref(name: HubName) -> str | None:
    try:
        text = ref_of(name).read_text().strip()
    except (OSError, ValueError):
        return None
    return text if COMMIT.fullmatch(text) else None


def listing_of(name: HubName, commit: str) -> Path:
    """For a commit of which the client has stored none."""
    return home_of(name) / ".vyrec-listings" / f"{commit}.json"


def cached_listing(name: HubName, commit: str) -> tuple[str, ...] | None:
    with suppress(CachedRepoTreeNotFoundError, HFValidationError):
        return tuple(file.path for file in get_cached_repo_tree(name.repository, revision=commit))
    with suppress(OSError, ValueError):
        return tuple(json.loads(listing_of(name, commit).read_text()))
    return None


def each_at_once(request: Callable[[str], Result], files: Iterable[str]) -> list[Result]:
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(request, files))


@contextmanager
def explaining_failures(name: HubName) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # The hub's HTTP and Xet clients share no narrower base.
        raise explained(name, error) from error


def explained(name: HubName, error: BaseException) -> HubError:
    if not hasattr(error, "response") and error.__cause__:  # The client wraps some, as if the hub were out of reach.
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    reason = f"HTTP {status}" if status else str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    unknown = f"{name} is not a file or folder here"
    if isinstance(error, GatedRepoError):
        return HubError(f"{name.repository} is gated", reason, f"Accept its terms on huggingface.co, then {LOG_IN}.")
    if isinstance(error, RepositoryNotFoundError) or status == 404 and not name.revision:
        cure = f"Check the spelling; for a gated or private model, {LOG_IN}."
        return HubError(f"{unknown}, nor a model on the Hugging Face hub", reason, cure)
    if status == 404:
        finding = f"The Hugging Face hub has no revision {name.revision} of {name.repository}"
        return HubError(finding, reason, "Name a branch, a git tag or a commit that it has.")
    if status in (401, 403):
        cure = f"If the model is gated or private, get access to it on huggingface.co, then {LOG_IN}."
        return HubError(f"{unknown}, and the Hugging Face hub refused access ({reason})", reason, cure)
    cure = "Check the spelling, the connection and the free disk space."
    if constants.HF_HUB_OFFLINE:
        reason, cure = "HF_HUB_OFFLINE is set", "Use it once online."
    return HubError(f"{unknown}, and fetching it from the Hugging Face hub failed: {reason}", reason, cure)
