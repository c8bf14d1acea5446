"""The file of `--routing-counts`: how often each layer's router chose each of its experts.

It is JSON, as `{"routing_counts": {"3": [120, 7, 0, 51]}}`, with a list for each layer's number.
"""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vyrec.errors import ConfigError
from vyrec.runtime.publishing import replacing

KEY = "routing_counts"
CURE = "Record it for this model with `vyrec routing`."
LONGEST_FILE = 4 << 20
Counts = Mapping[int, Sequence[int]]


def write_counts(path: Path, counts: Counts) -> None:
    lines = (f'  "{layer}": {json.dumps(list(counts[layer]))}' for layer in sorted(counts))
    with replacing(path) as file:
        file.write(f'{{"{KEY}": {{\n' + ",\n".join(lines) + "\n}}\n")


def lists_in(path: Path) -> dict[str, Any]:
    """From bytes, `json` also reads the UTF-16 that Windows PowerShell writes."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(LONGEST_FILE + 1)) > LONGEST_FILE:
                raise ConfigError(f"{path} has more than {LONGEST_FILE:,} bytes, too many for counts. {CURE}")
        content = json.loads(data)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the file and its rights.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}. {CURE}") from None
    if not (isinstance(content, dict) and isinstance(content.get(KEY), dict)):
        raise ConfigError(f'{path} has no object "{KEY}". {CURE}')
    return content[KEY]


def read_counts(name: str, layers: Mapping[int, int], are_all: bool = True) -> Counts:
    """`layers` has the experts of the model's, or of only some of them."""
    if not os.path.isfile(path := Path(os.path.expanduser(name))):
        raise ConfigError(f"routing_counts is {name}, but there is no such file. {CURE}")
    content = lists_in(path)
    for layer, experts in layers.items():
        if not isinstance(counts := content.get(str(layer)), list):
            raise ConfigError(f"{path} has no counts for layer {layer}. {CURE}")
        if len(counts) != experts:
            raise ConfigError(f"{path} has {len(counts)} counts for layer {layer}, which has {experts} experts. {CURE}")
        if not all(type(count) is int and 0 <= count < 1 << 53 for count in counts):
            raise ConfigError(f"{path}: the counts of layer {layer} must be integers from 0 up. {CURE}")
    if are_all and (others := content.keys() - map(str, layers)):
        raise ConfigError(f"{path} has counts for layer {min(others)!r:.20}, which has no routed experts. {CURE}")
    return {layer: content[str(layer)] for layer in layers}
