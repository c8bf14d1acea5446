"""Tokenizers with a token for each byte and each marker, one for every family that calls tools."""

import json
from pathlib import Path

from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.byte_level import GPT2, byte_level_bpe, spell
from vyrec.text.replies import CallArguments, CallStart, Content, Reasoning
from vyrec.text.tokenizer import Tokenizer, load_tokenizer

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
DEEPSEEK = ["<｜User｜>", "<｜Assistant｜>", "<think>", "</think>", "｜DSML｜", "<｜tool▁sep｜>"]
DEEPSEEK += [f"<｜tool▁{name}▁{side}｜>" for name in ("calls", "call") for side in ("begin", "end")]
KIMI = [f"<|tool_{name}_{side}|>" for name in ("calls_section", "call") for side in ("begin", "end")]
KIMI += ["<|tool_call_argument_begin|>"]

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}CALLS{{ eos_token }}{% endfor %}[assistant]"
V31_CALL = "<｜tool▁calls▁begin｜>{{ c.function.name + '<｜tool▁sep｜>' + c.function.arguments }}"
KIMI_CALL = "<|tool_calls_section_begin|>{{ c.id }}{{ c.function.arguments | tojson }}"
LISTED = "{{ tools | tojson if tools }}"


def writing(call: str) -> str:
    return TURNS.replace("CALLS", "{% for c in m.tool_calls %}" + call + "{% endfor %}{{ m.tool_call_id }}")


FAMILIES = {
    "v3": ("deepseek_v3", DEEPSEEK, TURNS.replace("CALLS", "")),
    "v31": ("deepseek_v3", DEEPSEEK, writing(V31_CALL)),
    "v32": ("deepseek_v32", DEEPSEEK, None),
    "v4": ("deepseek_v4", DEEPSEEK, None),
    "kimi": ("kimi_k2", KIMI, LISTED + writing(KIMI_CALL)),
    "granite": ("granitemoe", ["<|tool_call|>"], LISTED + TURNS.replace("CALLS", "")),
    "plain": ("llama", [], TURNS.replace("CALLS", "")),
}
CALLERS = [family for family in FAMILIES if family != "plain"]

ENCODER = '''
raise SystemExit("This file must never be run.")
other: str = "{content}"
PASSAGE = """Use <{dsml_token}x> {{so}} after {thinking_end_token}:
{tool_schemas}
Go."""
'''


def chat_tokenizer(folder: Path, family: str, template: str | None = None) -> Tokenizer:
    model_type, markers, own_template = FAMILIES[family]
    tokens = [*(spell(bytes([byte])) for byte in range(256)), BOS, EOS, *markers]
    added = [(BOS, True), (EOS, True), *((marker, False) for marker in markers)]
    backend = byte_level_bpe({token: index for index, token in enumerate(tokens)}, [], GPT2, added)
    (folder / "encoding").mkdir(parents=True, exist_ok=True)
    (folder / "encoding" / "encoding.py").write_text(ENCODER)
    backend.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": BOS, "eos_token": EOS, "chat_template": template or own_template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    tokenizer = load_tokenizer(Checkpoint("hub", folder / "config.json", {"model_type": model_type}, {}))
    assert tokenizer
    return tokenizer


def tool(name: str, parameters: object = None, **fields: object) -> dict:
    return {"type": "function", "function": {"name": name, **fields, "parameters": parameters or {}}}


def read_reply(reader, pieces) -> tuple[str, str, list[tuple[str, str]]]:
    """The reasoning, the content, and each call's name and arguments."""
    reasoning, content, calls = "", "", []
    for delta in [*(delta for piece in pieces for delta in reader.push(piece)), *reader.finish()]:
        match delta:
            case Reasoning(text):
                reasoning += text
            case Content(text):
                content += text
            case CallStart(index, name):
                assert index == len(calls)
                calls.append((name, ""))
            case CallArguments(index, text):
                calls[index] = (calls[index][0], calls[index][1] + text)
    return reasoning, content, calls
