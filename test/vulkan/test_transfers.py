"""Logits go straight into the caller's arrays, where the device can import them."""

import os
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import write_hub
from support.logits import assert_close, reference_logits

import vyrec
from vyrec.runtime.vulkan.pinning import VulkanPinner

TOKENS = [1, 2, 3, 4, 5]
OPTIONS = {"precision": "exact", "passes": ["place-experts{batch=2}"]}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_hub(tmp_path_factory.mktemp("wide"), "llama", vocab_size=66_000, num_hidden_layers=1)


@pytest.fixture
def downloads(monkeypatch):
    found, download = [], VulkanPinner.download
    monkeypatch.setattr(VulkanPinner, "download", lambda self, each: found.extend(each) or download(self, each))
    return found


def test_kept_logits_outlast_later_feeds_a_fork_and_the_model(source, downloads):
    with vyrec.load(source, target="vulkan", **OPTIONS) as model:
        sequence = model.sequence()
        kept = [*sequence.feed(TOKENS[:3], all_logits=True)]  # The second step's row lies inside the import.
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)
        kept.append(sequence.feed(TOKENS[3:4]))
        kept.append(model.feed_for_candidates({sequence: TOKENS[4:]})[sequence].all_logits())
    assert [each.size // kept[0].nbytes for each in downloads] == [2, 1, 1, 1]
    assert_close(np.array(kept), reference_logits(source, TOKENS))


def test_logits_are_staged_if_the_device_needs_another_alignment(source, downloads):
    with vyrec.load(source, target="vulkan", **OPTIONS) as model:
        direct, device = model.sequence().feed([1]), model._executable._context._device
        device.adapter = replace(device.adapter, import_alignment=1 << 47)
        assert_array_equal(model.sequence().feed([1]), direct)
    assert len(downloads) == 1
