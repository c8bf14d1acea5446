"""Vocabularies made for tiktoken, which list each token's bytes by rank and have no merges."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from vyrec.errors import CheckpointError
from vyrec.formats.files import DOWNLOAD_AGAIN, read_text
from vyrec.text.vocabularies.byte_level import KIMI, WordRule, byte_level_bpe, spell

TEKKEN_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
"""Of the files up to version 7, which list none."""
MOST_SPECIALS = 1 << 16


def merges_by_rank(ranks: Mapping[str, int]) -> list[tuple[str, str]]:
    """tiktoken joins any two neighbours that make a token, the lowest rank first."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    ]


def read_tiktoken(path: Path, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Kimi's tokenizer: a line for each token, with its bytes in base64 and its rank, which is also its id."""
    ranks = {}
    for number, line in enumerate(read_text(path).rstrip().splitlines(), start=1):
        try:
            token, rank = line.split()
            ranks[spell(base64.b64decode(token, validate=True))] = int(rank)
        except ValueError as error:
            raise CheckpointError(f"{path}, line {number}: expected base64 and a rank. {DOWNLOAD_AGAIN}") from error
    try:
        added = settings.get("added_tokens_decoder", {})
        ids = ranks | {token["content"]: int(index) for index, token in added.items()}
        flags = [(token["content"], token.get("special", False)) for token in added.values()]
        return byte_level_bpe(ids, merges_by_rank(ranks), KIMI, flags)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(
            f"{path}: its ranks and the added_tokens_decoder of tokenizer_config.json do not make a tokenizer: "
            f"{error!r}. Download both files again."
        ) from error


def tekken_backend(path: Path, tekken: Mapping[str, Any]) -> tokenizers.Tokenizer:
    """Mistral's tokenizer. Special tokens take the first ids, and the file may hold more tokens than the model uses."""
    try:
        config = tekken["config"]
        if (count := config["default_num_special_tokens"]) > MOST_SPECIALS:
            raise ValueError(f"it has over {MOST_SPECIALS:,} special tokens")
        listed = {token["rank"]: token["token_str"] for token in tekken.get("special_tokens") or ()}
        named = listed or dict(enumerate(TEKKEN_SPECIALS))
        specials = {named.get(index, f"<SPECIAL_{index}>"): index for index in range(count)}
        used = tekken["vocab"][: config["default_vocab_size"] - count]
        ranks = {spell(base64.b64decode(token["token_bytes"], validate=True)): token["rank"] + count for token in used}
        rule = WordRule((config["pattern"],), whole_words=True)
        return byte_level_bpe(ranks | specials, merges_by_rank(ranks), rule, [(text, True) for text in specials])
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(f"{path} is not a valid tokenizer: {error!r}. {DOWNLOAD_AGAIN}") from error
