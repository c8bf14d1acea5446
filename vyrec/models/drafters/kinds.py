"""A family's drafters, described apart from any file's spelling of them."""

from dataclasses import dataclass

from vyrec.models.decoder import Layer
from vyrec.models.tensor_names import Names


@dataclass(frozen=True)
class Mtp:
    """Multi-token prediction: one `layer` that reads a hidden state and the token after it."""

    layer: Layer
    names: Names
    """Of its tensors, over the model's own. `{first}` and `{last}` stand for the prefixes of those draft layers."""
    has_streams: bool = False
    """Whether it reads the model's residual streams and has hyper-connections, as V4's does."""


@dataclass(frozen=True)
class Dspark:
    """Some layers like `layer`, which draft a `block` of tokens in one pass, and a Markov head that chains them."""

    layer: Layer
    names: Names
    """As in `Mtp`."""
    taps: tuple[int, ...]
    """The model's layers whose inputs it reads. Their count stands for the output of the last."""
    block: int
    noise: int
    """The token that stands for those which are not known yet."""
    rank: int
    """Of the Markov head."""
    single_pass: bool = False
    """Whether its hyper-connections are V4.1's."""
