"""The ids that Engram hashes in place of a hub model's tokens: those that read alike get the same."""

import os
from functools import lru_cache
from pathlib import Path

from vyrec.errors import CheckpointError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.formats.files import DOWNLOAD_AGAIN, read_text
from vyrec.formats.model_folders import CONFIG

TOKENIZER = "tokenizer.json"


def token_map_checksum(checkpoint: Checkpoint) -> int | None:
    """Of the tokenizer, for a model whose compiled form holds a token map from it."""
    has_engram = checkpoint.kind == "hub" and checkpoint.metadata.get("engram_layer_ids")
    return checkpoint.companions.get(checkpoint.path.with_name(TOKENIZER)) if has_engram else None


def token_map_of(checkpoint: Checkpoint) -> tuple[int, ...] | None:
    """None without a tokenizer. A config under another name has none: its neighbours may belong to any model."""
    if checkpoint.path.name != CONFIG or not os.path.lexists(path := checkpoint.path.with_name(TOKENIZER)):
        return None
    ids = read_token_map(path, token_map_checksum(checkpoint))
    checkpoint.check_companions()
    return ids


@lru_cache(1)
def read_token_map(path: Path, checksum: int | None) -> tuple[int, ...]:
    """Ids count distinct keys in the order of the tokens. It takes a second, and a load may build a model often."""
    from tokenizers import Regex, Tokenizer, normalizers  # Slow to import.

    text = read_text(path)
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise CheckpointError(f"{path} is not a valid tokenizer: {error}. {DOWNLOAD_AGAIN}") from error
    if not (size := tokenizer.get_vocab_size()):
        raise CheckpointError(f"{path} has no tokens. {DOWNLOAD_AGAIN}")
    plain = [normalizers.NFKC(), normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()]
    fold = normalizers.Sequence([*plain, normalizers.Replace(Regex(r"[ \t\r\n]+"), " ")]).normalize_str
    strip = normalizers.Strip().normalize_str

    def key_of(token: int) -> str:
        if "\ufffd" in (text := tokenizer.decode([token], skip_special_tokens=False)):  # Part of a character.
            return tokenizer.id_to_token(token) or text
        folded = fold(text)
        # DeepSeek's code hides a lone space from the stripping as U+E000, so that character reads as a space.
        return (folded if folded == " " else strip(folded).replace("\ue000", " ")) or text

    ids = dict[str, int]()
    return tuple(ids.setdefault(key_of(token), len(ids)) for token in range(size))
