"""Finds a drafter among the tensors of a checkpoint, and checks that it suits its target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vyrec.errors import ConfigError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.draft_tensors import DSPARK, MTP, drafter_in
from vyrec.models.config import Config
from vyrec.models.decoder import Decoder, Layer
from vyrec.models.drafters.dspark import DsparkProgram, SinglePassDsparkProgram
from vyrec.models.drafters.mtp import MtpProgram, StreamsMtpProgram
from vyrec.models.drafters.program import DraftLayers
from vyrec.models.step import Step
from vyrec.models.tensor_index import TensorIndex
from vyrec.models.tensor_names import Names

TITLES = {MTP: "MTP layer", DSPARK: "DSpark drafter"}
DSPARK_LAYERS = 3
"""Of a config without weights. Its `num_nextn_predict_layers` is not to be trusted."""


def expanded(names: Names, prefix: str, numbers: Sequence[int]) -> Names:
    """With the prefixes of the first and the last of these layers in place."""
    first, last = (f"{prefix}{number}." for number in (numbers[0], numbers[-1]))
    names = names | {"layer": (prefix,)}
    return {
        role: tuple(n.replace("{first}", first).replace("{last}", last) for n in own) for role, own in names.items()
    }


@dataclass(frozen=True)
class DraftSource:
    checkpoint: Checkpoint
    config: Config
    index: TensorIndex
    is_own: bool
    """Whether it is the target's checkpoint too."""

    def mtp(self, target: Step) -> MtpProgram:
        self._require(MTP)
        if (mtp := self.config.mtp()) is None:
            raise self._lacks(MTP)
        prefix, numbers = self._layers(mtp.names)

        def is_mtp(number: int) -> bool:
            own = expanded(mtp.names, prefix, [number])
            return any(name in self.index for role in own if role.startswith("draft_") for name in own[role])

        usual = 0 if "layer" in mtp.names else self.config.layers
        first = next(filter(is_mtp, numbers), usual)
        layers = self._draft_layers(target, mtp.layer, mtp.names, prefix, [first], mtp.has_streams)
        return (StreamsMtpProgram if mtp.has_streams else MtpProgram)(layers, target)

    def dspark(self, target: Step) -> DsparkProgram:
        self._require(DSPARK)
        if (dspark := self.config.dspark()) is None:
            raise self._lacks(DSPARK)
        prefix, numbers = self._layers(dspark.names)
        count = numbers[-1] + 1 if numbers else DSPARK_LAYERS
        layers = self._draft_layers(target, dspark.layer, dspark.names, prefix, range(count), has_streams=True)
        if max(dspark.taps) > len(target.model.stack):
            raise self._misfit(
                f"reads the input of layer {max(dspark.taps)}, but the model has {len(target.model.stack)}"
            )
        if dspark.noise >= target.model.vocabulary:
            raise self._misfit(
                f"has the noise token {dspark.noise}, but the model has {target.model.vocabulary} tokens"
            )
        return (SinglePassDsparkProgram if dspark.single_pass else DsparkProgram)(layers, target, dspark)

    def _require(self, kind: str) -> None:
        if self.checkpoint.tensors and drafter_in(self.checkpoint) != kind:
            raise self._lacks(kind)

    def _lacks(self, kind: str) -> ConfigError:
        other = drafter_in(self.checkpoint)
        if other == kind:
            return ConfigError(f"vyrec cannot run the {TITLES[kind]} of this family. Use --speculate lookup.")
        cure = (
            f"Use --speculate {other}." if other else "Name a file that has one with --draft, or use --speculate auto."
        )
        return ConfigError(f"this checkpoint has no {TITLES[kind]}. {cure}")

    def _misfit(self, fault: str) -> ConfigError:
        return ConfigError(f"the drafter {fault}. Use one that was made for this model.")

    def _layers(self, names: Names) -> tuple[str, list[int]]:
        """The prefix under which the drafter's layers lie, and the numbers of all layers that have it."""
        prefixes = (self.config.stored_names | names)["layer"]
        for prefix in prefixes:
            in_layer = re.compile(re.escape(prefix) + r"(\d{1,4})\.")
            if numbers := {int(found[1]) for found in map(in_layer.match, self.checkpoint.tensors) if found}:
                return prefix, sorted(numbers)
        return prefixes[0], []

    def _draft_layers(
        self, target: Step, layer: Layer, names: Names, prefix: str, numbers: Sequence[int], has_streams: bool
    ) -> DraftLayers:
        model = replace(self.config.decoder(), layers=[layer] * len(numbers), attention=None, moe=None)
        model = model if has_streams else replace(model, streams=None)
        ours, theirs = (shape_of_state(each, has_streams) for each in (model, target.model))
        if ours != theirs:
            raise self._misfit(f"reads {ours}, but the model has {theirs}")
        names = self.config.stored_names | expanded(names, prefix, numbers)
        return DraftLayers(model, names, self.index, None if self.is_own else str(self.checkpoint.path), numbers[0])


def shape_of_state(model: Decoder, has_streams: bool) -> str:
    return (
        f"{model.streams.count} streams of {model.hidden}"
        if has_streams and model.streams
        else f"states of {model.hidden}"
    )
