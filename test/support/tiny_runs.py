"""The model that tests of the driver and the command line share, so that it is compiled once."""

import json
import subprocess
import sys

from support.hub_folder import write_hub
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell

VOCAB = 101
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
SIZES = """
[model]
vocab_size = 64
hidden_dim = 32
num_layers = 1
num_heads = 2
head_dim = 16
kv_lora_rank = 16
qk_rope_head_dim = 8
num_experts = 4
moe_top_k = 2
shared_expert_hidden_dim = 32
max_seq_len = 128
"""


def write_tiny(folder, **changes):
    """A one-layer Llama whose tokens are the printable characters and the newline."""
    folder = write_hub(folder, "llama", **{"num_hidden_layers": 1} | changes)
    ids = {spell(bytes([byte])): index for index, byte in enumerate([*range(32, 127), 10])}
    byte_level_bpe(ids, [], GPT2, []).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return folder


def imports_xdsl(statement):
    """Whether a fresh process that runs `statement` imports the compiler."""
    code = f"import sys, vyrec; {statement}; print('xdsl' in sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()[-1] == "True"
