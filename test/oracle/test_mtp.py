"""Draft logits against transformers' `MtpModel` in float32, over a prompt and over further drafts.

It runs the target too. For V4, GLM-5.3 and DSpark, which it lacks, see `record_draft_logits.py`.
"""

import json

import pytest
import torch
import transformers
from support.draft_logits import PROMPT, chained, compiled_mtp, reference_mtp
from support.drafter_files import SMALL, write_drafted
from support.logits import assert_close
from support.publishers import as_published
from transformers.modeling_layers import MtpModel

import vyrec

SPARSE = {"mtp_mlp_layer_types": ["sparse"]}
INDEXED = SPARSE | {"mtp_layer_types": ["indexed_attention"]}
GATED = {"mtp_layer_types": ["full_attention"]}
LAYERS = {"v3": {}, "v3.2": INDEXED, "glm-4.7": SPARSE, "glm-5.2": INDEXED, "qwen-dense": GATED, "qwen-moe": GATED}
"""What transformers must be told of the MTP layer."""


def hub_logits(folder, family):
    config = json.loads((folder / "config.json").read_text())
    config = config["text_config"] if "text_config" in config else as_published(config)
    config = transformers.AutoConfig.for_model(**config)
    for key, value in (LAYERS[family] | {"num_mtp_layers": 1}).items():
        setattr(config, key, value)
    options = {"dtype": torch.float32, "experts_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, config=config, **options)
    # It finds the layer by these, which name only that of the published models.
    model._keys_to_ignore_on_load_unexpected = [rf"model\.layers\.{config.num_hidden_layers}\..*", r"^mtp.*"]
    mtp = MtpModel.from_pretrained(model).eval()
    # GLM-5's layer also gives its indexer's choice.
    mtp.layers[0].mtp_block.register_forward_hook(lambda _, inputs, y: y[0] if isinstance(y, tuple) else y)
    # With the usual offset of one position, its indexer would let a token see the next.
    cache = transformers.DynamicCache(config=mtp.config)

    def call(start, tokens, states):
        positions = torch.arange(len(tokens))[None] + start
        states = mtp.forward_layer(0, states[None], positions, cache, input_ids=torch.tensor([tokens]))[0]
        return mtp.shared_head(states).numpy(), states

    with torch.no_grad():
        return chained(call, model.model(torch.tensor([PROMPT])).last_hidden_state[0])


@pytest.mark.parametrize("family", LAYERS)
def test_reference(tmp_path, family):
    """Transformers copies the kind of norm from the last layer, which in Qwen3.5 has full attention."""
    files = write_drafted(tmp_path, family, **SMALL["qwen-dense"] if "qwen" in family else {})
    assert_close(reference_mtp(files), hub_logits(files.target, family))


def test_compiled(tmp_path):
    with vyrec.load(folder := write_drafted(tmp_path, "v3.2").target, precision="exact") as model:
        assert_close(compiled_mtp(model), hub_logits(folder, "v3.2"))
