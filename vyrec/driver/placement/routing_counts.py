"""The file of `--routing-counts`: how often each layer's router chose each of its experts.

It is JSON, as `{"routing_counts": {"3": [120, 7, 0, 51]}}`, with a list for each layer's number.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from vyrec.errors import CheckpointError, ConfigError
from vyrec.formats.files import read_json
from vyrec.runtime.manifest import Entry
from vyrec.runtime.publishing import replacing

KEY = "routing_counts"
CURE = "Record it for this model with `vyrec routing`."
Counts = Mapping[int, Sequence[int]]


def routed_layers(step: Entry) -> dict[int, int]:
    """How many experts each has, of those that the step itself runs and holds or maps."""
    own = {dispatch.layer for dispatch in step.dispatches}
    stacks = (weight for weight in step.weights if weight.matrices > 1 and weight.layer.endswith(".moe"))
    return {w.layer_number: w.matrices for w in stacks if w.layer in own and w.layer_number is not None}


def write_counts(path: Path, counts: Counts) -> None:
    lines = (f'  "{layer}": {json.dumps(list(counts[layer]))}' for layer in sorted(counts))
    with replacing(path) as file:
        file.write(f'{{"{KEY}": {{\n' + ",\n".join(lines) + "\n}}\n")


def read_counts(name: str, layers: Mapping[int, int], are_all: bool = True) -> Counts:
    """`layers` has the experts of the model's, or of only some of them."""
    if not os.path.isfile(path := Path(os.path.expanduser(name))):
        raise ConfigError(f"routing_counts is {name}, but there is no such file. {CURE}")
    try:
        content = read_json(path, ConfigError).get(KEY)
    except CheckpointError as error:
        raise ConfigError(str(error)) from None
    if not isinstance(content, dict):
        raise ConfigError(f'{path} has no object "{KEY}". {CURE}')
    for layer, experts in layers.items():
        if not isinstance(counts := content.get(str(layer)), list):
            raise ConfigError(f"{path} has no counts for layer {layer}. {CURE}")
        if len(counts) != experts:
            raise ConfigError(f"{path} has {len(counts)} counts for layer {layer}, which has {experts} experts. {CURE}")
        if not all(type(count) is int and 0 <= count < 1 << 53 for count in counts):
            raise ConfigError(f"{path}: the counts of layer {layer} must be integers from 0 up. {CURE}")
    if are_all and (others := content.keys() - map(str, layers)):
        raise ConfigError(f"{path} has counts for layer {min(others):.20}, which has no routed experts. {CURE}")
    return {layer: content[str(layer)] for layer in layers}
