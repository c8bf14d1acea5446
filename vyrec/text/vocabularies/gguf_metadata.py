"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Sequence
from typing import Any

import tokenizers
from tokenizers import normalizers

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.calls.dsml import DSML
from vyrec.text.chats.deepseek import CHATS
from vyrec.text.chats.mistral_templates import mistral_template
from vyrec.text.vocabularies import byte_level
from vyrec.text.vocabularies.byte_level import WordRule, byte_level_bpe
from vyrec.text.vocabularies.sentence_pieces import Kind, Piece, merges_by_score, sentence_piece_bpe
from vyrec.text.vocabulary import Vocabulary, turn_ends

MODELS = ("gpt2", "llama", "gemma4")
LLAMA3_NAMES = ("llama-bpe", "llama-v3", "llama3", "falcon3", "falcon-h1", "lfm2")
WORD_RULES = {
    **dict.fromkeys(LLAMA3_NAMES, byte_level.LLAMA3),
    **dict.fromkeys(("glm4", "glm5"), byte_level.LLAMA3),
    **dict.fromkeys(("chatglm-bpe", "dbrx", "smaug-bpe"), byte_level.GPT4),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "megrez", "stablelm2", "hunyuan", "grok-2"), byte_level.QWEN2),
    **dict.fromkeys(("deepseek-v3", "joyai-llm", "hunyuan-dense"), byte_level.DEEPSEEK_V3),
    **dict.fromkeys(("gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "mellum", "exaone4"), byte_level.GPT2),
    **dict.fromkeys(("refact", "smollm", "starcoder", "command-r", "codeshell", "exaone"), byte_level.SINGLE_DIGITS),
    **dict.fromkeys(("tekken", "pixtral"), byte_level.TEKKEN),
    **dict.fromkeys(("gpt-4o", "llama4", "minimax-m2"), byte_level.GPT4O),
    "deepseek-coder": byte_level.DEEPSEEK_CODER,
    "deepseek-llm": byte_level.DEEPSEEK_V2,
    "falcon": byte_level.FALCON,
    "kimi-k2": byte_level.KIMI,
    "qwen35": byte_level.QWEN35,
    "tekken-num3": byte_level.TEKKEN_THOUSANDS,
}
BEGIN_WITH_BOS = (*LLAMA3_NAMES, "tekken", "pixtral", "tekken-num3")
"""Unless the file says otherwise. So do all of SentencePiece's."""
TOKEN_KEYS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
SENTENCE_PIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}
END_KEYS = ("eos", "eot", "eom")
INFILL_KEYS = (("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle"))
# Converters keep one end token of the several that a generation_config.json may list.
TEXT_ENDS = ("<|end_of_text|>", "<|endoftext|>", "<｜end▁of▁sentence｜>", "[EOS]", "[EOT]")
USE_THE_FOLDER = "Use the model's Hugging Face folder or hub id instead."


def read_gguf_vocabulary(checkpoint: Checkpoint, *, as_labelled: bool = False) -> Vocabulary | None:
    """`as_labelled` cuts words as llama.cpp does, also where the model was trained otherwise."""
    path, metadata = checkpoint.path, checkpoint.metadata
    model = metadata.get("tokenizer.ggml.model", "none")
    if model in ("none", "no_vocab"):
        return None
    if model not in MODELS:
        raise CheckpointError(
            f"{path}: tokenizer.ggml.model is {model!r:.60}, but vyrec reads only BPE from GGUF: {', '.join(MODELS)}. "
            f"{USE_THE_FOLDER}"
        )
    tokens = array(checkpoint, "tokens", str)
    try:
        kinds = metadata.get("tokenizer.ggml.token_type", [Kind.NORMAL] * len(tokens))
        if model == "gpt2":
            backend = byte_level_backend(checkpoint, tokens, kinds, word_rule(checkpoint, as_labelled))
        else:
            backend = sentence_piece_backend(checkpoint, tokens, kinds)
    except CheckpointError:
        raise
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(f"{path}: its tokens, types and merges disagree: {error}. {USE_THE_FOLDER}") from error

    def token_id(role: str) -> int | None:
        index = metadata.get(
            f"tokenizer.ggml.{role}_token_id", SENTENCE_PIECE_IDS.get(role) if model == "llama" else None
        )
        return index if isinstance(index, int) and 0 <= index < len(tokens) else None

    added = backend.get_added_tokens_decoder()
    infill = ([added[index].content for index in map(token_id, roles) if index in added] for roles in INFILL_KEYS)
    controls = {token.content: index for index, token in added.items() if token.special}
    end_ids = [*map(token_id, END_KEYS), *map(controls.get, (*TEXT_ENDS, *turn_ends(controls)))]
    adds_bos = model != "gpt2" or metadata.get("tokenizer.ggml.pre") in BEGIN_WITH_BOS
    template, family = metadata.get("tokenizer.chat_template"), str(metadata.get("general.architecture", ""))
    # Converters add an imitation of DeepSeek's format, in llama.cpp's dialect of Jinja.
    imitates = family in CHATS and DSML in str(template)
    tool_template = metadata.get("tokenizer.chat_template.tool_use")
    return Vocabulary(
        path,
        backend,
        named_tokens={name: tokens[i] for name, role in TOKEN_KEYS.items() if (i := token_id(role)) is not None},
        automatic_bos=token_id("bos") if metadata.get("tokenizer.ggml.add_bos_token", adds_bos) else None,
        end_ids=frozenset(index for index in end_ids if index is not None),
        template=mistral_template(template) or template if isinstance(template, str) and not imitates else None,
        template_path=path,
        family=family,
        tool_template=tool_template if isinstance(tool_template, str) else None,
        converter_template=str(template) if imitates else None,
        infill_tokens=next(((texts[0], texts[1], texts[2]) for texts in infill if len(set(texts)) == 3), None),
    )


def byte_level_backend(
    checkpoint: Checkpoint, tokens: list[str], kinds: Sequence[int], rule: WordRule
) -> tokenizers.Tokenizer:
    # The converter makes up names, such as [PAD151700], for the rows that pad a model's head. They have no text.
    count = next((index + 1 for index in reversed(range(len(kinds))) if kinds[index] != Kind.UNUSED), 0)
    ids = {token: index for index, token in enumerate(tokens[:count])}
    added = [
        (token, kind == Kind.CONTROL)
        for token, kind in zip(tokens, kinds, strict=True)
        # Some files mark single letters of the byte alphabet as added, which would garble the words around them.
        if kind in (Kind.CONTROL, Kind.USER_DEFINED) and len(token) > 1
    ]
    backend = byte_level_bpe(ids, merges_of(checkpoint), rule, added)
    if checkpoint.metadata.get("tokenizer.ggml.normalizer.nfc"):
        backend.normalizer = normalizers.NFC()
    return backend


def sentence_piece_backend(checkpoint: Checkpoint, tokens: list[str], kinds: Sequence[int]) -> tokenizers.Tokenizer:
    metadata = checkpoint.metadata
    scores = array(checkpoint, "scores", float) if "tokenizer.ggml.scores" in metadata else [0.0] * len(tokens)
    pieces = [Piece(*fields) for fields in zip(tokens, scores, kinds, strict=True)]
    is_scored = metadata["tokenizer.ggml.model"] == "llama"
    # Mistral's templates write the space after a marker themselves, and older files do not say so.
    scheme = metadata.get("tokenizer.ggml.metaspace.prepend_scheme", "first" if "[INST]" in tokens else "always")
    prefix = scheme if metadata.get("tokenizer.ggml.add_space_prefix", is_scored) else "never"
    if prefix not in ("always", "first", "never"):
        raise CheckpointError(
            f"{checkpoint.path}: tokenizer.ggml.metaspace.prepend_scheme is {prefix!r:.60}. {USE_THE_FOLDER}"
        )
    return sentence_piece_bpe(pieces, merges_by_score(pieces) if is_scored else merges_of(checkpoint), prefix)


def word_rule(checkpoint: Checkpoint, as_labelled: bool) -> WordRule:
    name = checkpoint.metadata.get("tokenizer.ggml.pre")
    is_granite = checkpoint.metadata.get("general.architecture") in ("granite", "granitemoe")
    if name == "refact" and is_granite and not as_labelled:
        return byte_level.GPT2  # Granite 3 gets this label, but was trained without the cut between digits.
    if not isinstance(name, str) or name not in WORD_RULES:
        raise CheckpointError(
            f"{checkpoint.path}: tokenizer.ggml.pre is {'missing' if name is None else repr(name)}, "
            f"but vyrec knows only {', '.join(sorted(WORD_RULES))}. {USE_THE_FOLDER}"
        )
    return WORD_RULES[name]


def merges_of(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    return [merge.partition(" ")[::2] for merge in array(checkpoint, "merges", str)]


def array(checkpoint: Checkpoint, name: str, kind: type) -> list[Any]:
    value = checkpoint.metadata.get(key := f"tokenizer.ggml.{name}")
    if isinstance(value, Sequence) and not isinstance(value, str):
        items = list(value)
        if all(isinstance(item, kind) for item in items):
            return items
    raise CheckpointError(f"{checkpoint.path}: {key} is missing, or not an array of {kind.__name__}. {USE_THE_FOLDER}")
