"""The files that the manual's commands name, with tiny models for real ones."""

import json
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from support.adapters import Lora
from support.chat_tokenizers import EOS, chat_tokenizer
from support.gguf_file import write_gguf
from support.hub_folder import write_hub
from support.variants import VARIANTS

ROOT = Path(__file__).parents[2]
SMOL, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOL_WIDTHS = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
SMOL_WIDTHS |= {"head_dim": 64}


def write_talker(folder):
    """A Granite that answers "OK" and stops, unless a schema forbids it. Its vocabulary has the ids that pages use."""
    tokenizer = chat_tokenizer(folder, "granite")
    backend = Tokenizer.from_file(file := str(folder / "tokenizer.json"))
    backend.add_special_tokens(["<fim_prefix>", "<fim_suffix>", "<fim_middle>"])
    backend.save(file)
    said = tokenizer.encode(f"]OK{EOS}")  # A prompt ends with the bracket.

    def by_rote(tensors):
        embedding = tensors["model.embed_tokens.weight"]
        tensors["model.norm.weight"][:] = 1
        for last, token in zip(said, said[1:], strict=False):
            tensors["lm_head.weight"][token] = 10 * embedding[last] / np.linalg.norm(embedding[last])

    sizes = {"vocab_size": 5000, "num_hidden_layers": 1, "hidden_size": 48}
    write_hub(folder, "granitemoe", edit=by_rote, tie_word_embeddings=False, residual_multiplier=0.01, **sizes)
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": False}))
    return folder


def write_stand_ins(folder):
    talker = write_talker(folder / "talker")
    # A local path wins over a hub id.
    links = dict.fromkeys((SMOL, GRANITE, "large.gguf", "small.gguf"), talker)
    for name, target in (links | {name: ROOT / name for name in ("examples", "config.toml")}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)

    write_gguf(folder / "model.gguf", "llama", format="q4_0", **SMOL_WIDTHS)
    chat_tokenizer(folder / "my-llama", "plain")
    write_hub(folder / "my-llama", "llama", vocab_size=258)
    config = json.loads((path := folder / "my-llama/config.json").read_text())
    path.write_text(json.dumps(config | {"model_type": "my_llama"}))
    Lora(json.loads((talker / "config.json").read_text())).adapt("q_proj").write(folder / "my-adapter")
    (folder / "DeepSeek-V4-Flash").mkdir()
    (folder / "DeepSeek-V4-Flash/config.json").write_text(json.dumps(VARIANTS["v4"]))
    (folder / "sample.txt").write_text("The cat sat on the mat. " * 50)
    return folder
