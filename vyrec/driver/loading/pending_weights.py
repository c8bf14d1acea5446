"""The weights of a model that is being loaded, which stay on the hub until nothing else can fail."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from vyrec.driver.loading.text_check import TextCheck
from vyrec.driver.options import Options
from vyrec.driver.sources.kinds import CheckpointSource, IrSource, Source
from vyrec.driver.sources.opening import fetched
from vyrec.driver.sources.weights import check_same_config, has_drafter, weights_of
from vyrec.driver.terminal import notify
from vyrec.errors import ArtifactError
from vyrec.formats.hub.names import HubName, is_hub_id
from vyrec.runtime.manifest import Manifest
from vyrec.runtime.weights import StoredWeights, WeightSource

if TYPE_CHECKING:
    from vyrec.formats.hub.model import HubModel


class PendingWeights:
    def __init__(
        self,
        source: Source,
        manifest: Manifest,
        options: Options,
        stand_in: WeightSource | None,
        text: TextCheck | None,
    ) -> None:
        """`text` checks the checkpoint that an artifact or IR text records. Any other was checked as it opened."""
        self._source, self._manifest, self._stand_in = source, manifest, stand_in
        self._weights: WeightSource | None = None
        if isinstance(source, CheckpointSource):
            self.need_download = source.download is not None
        elif model := recorded_model(source, manifest, options.revision):
            model = model.with_drafts(needed=True) if has_drafter(manifest) else model
            check_same_config(source, manifest, checkpoint := model.metadata())
            model.prepare()
            if text:
                text.check(checkpoint)
            self._source = CheckpointSource(str(model.snapshot.pinned), checkpoint, model)
            self.need_download = bool(model.missing(weights=True))
            if self.need_download:
                needed = (weight for entry in manifest.programs.values() for weight in entry.weights)
                StoredWeights(model.headers()).check(needed)
        else:
            self.need_download = False
            if text and isinstance(weights := self.fetch(), StoredWeights):
                text.check(weights.checkpoint)
        self.are_stored = self.need_download or isinstance(self.fetch(), StoredWeights)

    def fetch(self) -> WeightSource:
        if self._weights is None:
            source = fetched(self._source) if isinstance(self._source, CheckpointSource) else self._source
            self._weights = weights_of(source, self._manifest, self._stand_in)
        return self._weights


def recorded_model(source: Source, manifest: Manifest, revision: str | None) -> "HubModel | None":
    """The hub model whose weights compiled code takes, at the commit that it was compiled from."""
    place = manifest.checkpoint or ""
    if not is_hub_id(place) or isinstance(source, IrSource) and os.path.exists(place):  # Text may name a relative path.
        if revision:
            raise ArtifactError(f"revision is for a model on the hub, but {source.name} is not from one. Leave it out.")
        return None
    from vyrec.formats.hub.search import cached_model, find_model  # Slow to import.

    name = HubName.of(place)
    if revision:
        asked = find_model(replace(name, revision=revision), weights=True, notify=notify)
        if name.is_pinned and asked.snapshot.commit != name.revision:
            raise ArtifactError(
                f"{source.name} was compiled from {name}, but the revision {revision} is {asked.snapshot.commit}. "
                "Leave the option out, or compile its source again with it."
            )
        return asked
    # Earlier releases recorded no commit, and never refreshed: theirs is likelier the cached one than the hub's.
    cached = None if name.is_pinned else cached_model(name, weights=True)
    return cached or find_model(name, weights=True, notify=notify)
