"""A model on the hub, which arrives in three steps so that it can be refused after each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.hub.repository import Snapshot


@dataclass(frozen=True)
class HubModel(ABC):
    snapshot: Snapshot
    has_drafts: bool = False
    """Whether its weights include the shards that hold only its drafter."""

    def with_drafts(self, *, needed: bool = False) -> "HubModel":
        """If the cache or the hub has them. For a cached commit that was asked for by name, only if `needed`."""
        return self

    @abstractmethod
    def metadata(self) -> Checkpoint:
        """The config and the tokenizer. It may lack the tensors."""

    @abstractmethod
    def headers(self) -> Checkpoint:
        """With the tensors too, whose files may not be there yet."""

    @abstractmethod
    def weight_files(self) -> list[str]: ...

    @abstractmethod
    def missing(self, *, weights: bool) -> list[str]:
        """The files that the cache lacks. Never uses the network."""

    @abstractmethod
    def prepare(self) -> None:
        """Fetches all but the weights, and refuses a repository that has none."""

    def fetch(self) -> Checkpoint:
        self.prepare()
        self.snapshot.check_room(files := self.weight_files())
        self.snapshot.fetch(files)
        self.snapshot.remember(is_whole=True)
        return self.open()

    @abstractmethod
    def open(self) -> Checkpoint:
        """From the cache, which must have it all."""
