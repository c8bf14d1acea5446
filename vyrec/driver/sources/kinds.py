"""What a SOURCE is, once it is open."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vyrec.formats.checkpoint import Checkpoint
from vyrec.runtime.artifact import Artifact

if TYPE_CHECKING:
    from vyrec.formats.hub.model import HubModel


@dataclass(frozen=True)
class OwnDrafter:
    """One that is compiled with the model, as the second program `kind`."""

    kind: str
    checkpoint: Checkpoint | None = None
    """Its file, unless that is the model's."""


@dataclass(frozen=True)
class CheckpointSource:
    name: str
    """An absolute path or a hub id with its commit, from which the checkpoint can be opened again."""
    checkpoint: Checkpoint
    download: "HubModel | None" = field(default=None, compare=False)
    """Where its weights are, if they have yet to be fetched. `checkpoint` then comes from their headers."""
    drafter: OwnDrafter | None = None


@dataclass(frozen=True)
class SizesSource:
    name: str
    sizes: dict[str, Any]


@dataclass(frozen=True)
class IrSource:
    name: str
    text: str


@dataclass(frozen=True)
class ArtifactSource:
    name: str
    artifact: Artifact


Compilable = CheckpointSource | SizesSource | IrSource
Source = Compilable | ArtifactSource
