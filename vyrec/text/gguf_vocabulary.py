"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Sequence

from gguf.constants import TokenType

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.byte_level import DEEPSEEK_V2, DEEPSEEK_V3, GPT2, KIMI, LLAMA3, SINGLE_DIGITS, WordRule, byte_level_bpe
from vyrec.text.call_formats import DSML
from vyrec.text.deepseek_chat import CHATS
from vyrec.text.vocabulary import Vocabulary

WORD_RULES = {
    "deepseek-llm": DEEPSEEK_V2,
    "deepseek-v3": DEEPSEEK_V3,
    "gpt-2": GPT2,
    "joyai-llm": DEEPSEEK_V3,
    "kimi-k2": KIMI,
    "llama-bpe": LLAMA3,
    "llama-v3": LLAMA3,
    "llama3": LLAMA3,
    "refact": SINGLE_DIGITS,
    "smollm": SINGLE_DIGITS,
}
TOKEN_KEYS = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
END_KEYS = ("eos", "eot", "eom")
# Converters keep one end token of the several that a generation_config.json may list.
END_MARKERS = ("<|im_end|>", "<|eot_id|>", "<|end_of_text|>")
USE_THE_FOLDER = "Use the model's Hugging Face folder or hub id instead."


def read_gguf_vocabulary(checkpoint: Checkpoint) -> Vocabulary | None:
    path, metadata = checkpoint.path, checkpoint.metadata
    model = metadata.get("tokenizer.ggml.model", "none")
    if model in ("none", "no_vocab"):
        return None
    if model != "gpt2":
        found = "'llama' (SentencePiece)" if model == "llama" else repr(model)
        raise CheckpointError(
            f"{path}: tokenizer.ggml.model is {found}, but vyrec reads only 'gpt2' (byte-level BPE) from GGUF. "
            f"{USE_THE_FOLDER}"
        )
    rule = word_rule(checkpoint)
    tokens = strings(checkpoint, "tokenizer.ggml.tokens")
    merges = [merge.partition(" ")[::2] for merge in strings(checkpoint, "tokenizer.ggml.merges")]
    ids = {token: index for index, token in enumerate(tokens)}
    try:
        kinds = metadata.get("tokenizer.ggml.token_type", [TokenType.NORMAL] * len(tokens))
        added = [
            (token, kind == TokenType.CONTROL)
            for token, kind in zip(tokens, kinds, strict=True)
            # Some files mark single letters of the byte alphabet as added, which would garble the words around them.
            if kind in (TokenType.CONTROL, TokenType.USER_DEFINED) and len(token) > 1
        ]
        backend = byte_level_bpe(ids, merges, rule, added)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(f"{path}: its tokens, types and merges disagree: {error}. {USE_THE_FOLDER}") from error

    def token_id(role: str) -> int | None:
        index = metadata.get(f"tokenizer.ggml.{role}_token_id")
        return index if isinstance(index, int) and 0 <= index < len(tokens) else None

    end_ids = [*map(token_id, END_KEYS), *(ids[text] for text, special in added if special and text in END_MARKERS)]
    template, family = metadata.get("tokenizer.chat_template"), str(metadata.get("general.architecture", ""))
    # Converters add an imitation of DeepSeek's format, in llama.cpp's dialect of Jinja.
    imitates = family in CHATS and DSML in str(template)
    tool_template = metadata.get("tokenizer.chat_template.tool_use")
    return Vocabulary(
        path,
        backend,
        named_tokens={name: tokens[i] for name, role in TOKEN_KEYS.items() if (i := token_id(role)) is not None},
        automatic_bos=token_id("bos") if metadata.get("tokenizer.ggml.add_bos_token", rule is LLAMA3) else None,
        end_ids=frozenset(index for index in end_ids if index is not None),
        template=template if isinstance(template, str) and not imitates else None,
        template_path=path,
        family=family,
        tool_template=tool_template if isinstance(tool_template, str) else None,
        converter_template=str(template) if imitates else None,
    )


def word_rule(checkpoint: Checkpoint) -> WordRule:
    name = checkpoint.metadata.get("tokenizer.ggml.pre")
    if name == "refact" and checkpoint.metadata.get("general.architecture") in ("granite", "granitemoe"):
        return GPT2  # Granite 3 gets this label, but was trained without the cut between digits.
    if not isinstance(name, str) or name not in WORD_RULES:
        raise CheckpointError(
            f"{checkpoint.path}: tokenizer.ggml.pre is {'missing' if name is None else repr(name)}, "
            f"but vyrec knows only {', '.join(WORD_RULES)}. {USE_THE_FOLDER}"
        )
    return WORD_RULES[name]


def strings(checkpoint: Checkpoint, key: str) -> list[str]:
    value = checkpoint.metadata.get(key)
    if isinstance(value, Sequence) and not isinstance(value, str):
        items = list(value)
        if all(isinstance(item, str) for item in items):
            return items
    raise CheckpointError(f"{checkpoint.path}: {key} is missing, or not an array of strings. {USE_THE_FOLDER}")
