"""Gets and compares logits."""

import numpy as np

from vyrec import reference
from vyrec.formats.sources import open_checkpoint
from vyrec.models import build_model

TOKENS = np.random.default_rng(0).integers(0, 101, 71).tolist()
"""They fit every variant's vocabulary and cross a page of the cache."""
LONG_TOKENS = TOKENS + np.random.default_rng(1).integers(0, 101, 66).tolist()
"""These also complete a block of 128, for V4 to compress."""


def tokens_for(variant):
    return LONG_TOKENS if variant == "v4" else TOKENS


def reference_logits(source, tokens=TOKENS):
    checkpoint = open_checkpoint(source)
    (step,) = build_model(checkpoint).programs
    step.verify()
    return reference.logits(step, checkpoint, tokens)


def assert_close(found, expected, tolerance=1e-4):
    """The tolerance is relative to the largest logit."""
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
