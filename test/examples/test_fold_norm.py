"""The example that works on weights at load."""

from support import write_hub
from support.logits import TOKENS, assert_close, reference_logits

import vyrec


def test_folding_keeps_the_logits_and_leaves_no_norm_weight_to_a_token(examples, tmp_path):
    source = write_hub(tmp_path, "granitemoe", num_hidden_layers=1)
    with vyrec.load(source, passes=["fold-norm"], precision="exact") as model:
        assert_close(model.sequence().feed(TOKENS, all_logits=True), reference_logits(source))
        assert not [weight for weight in model.manifest.programs["step"].weights if "norm" in weight.source]
