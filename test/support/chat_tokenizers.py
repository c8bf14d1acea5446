"""Tokenizers with a token for each byte and each marker, one for every family that calls tools."""

import json
from pathlib import Path

import numpy as np

from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.calls import dsml, json_calls, marked, xml_calls
from vyrec.text.replies import CallArguments, CallStart, Content, Reasoning
from vyrec.text.tokenizer import Tokenizer, load_tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
DEEPSEEK = ["<｜User｜>", "<｜Assistant｜>", "<think>", "</think>", "｜DSML｜", "<｜tool▁sep｜>"]
DEEPSEEK += [f"<｜tool▁{name}▁{side}｜>" for name in ("calls", "call") for side in ("begin", "end")]
KIMI = [f"<|tool_{name}_{side}|>" for name in ("calls_section", "call") for side in ("begin", "end")]
KIMI += ["<|tool_call_argument_begin|>"]
TAGGED = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
GLM = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"]
MISTRAL = ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]"]

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}CALLS{{ eos_token }}{% endfor %}[assistant]"
V31_CALL = "<｜tool▁calls▁begin｜>{{ c.function.name + '<｜tool▁sep｜>' + c.function.arguments }}"
KIMI_CALL = "<|tool_calls_section_begin|>{{ c.id }}{{ c.function.arguments | tojson }}"
NAME, JSON = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
EACH = "{% for k, v in c.function.arguments.items() %}MEMBER{% endfor %}"
HERMES_CALL = '<tool_call>\n{"name": "' + NAME + '", "arguments": ' + JSON + "}\n</tool_call>"
QWEN_VALUE = "{{ v | tojson if v is mapping or v is sequence and v is not string else v }}"
QWEN_MEMBER = "<parameter={{ k }}>\n" + QWEN_VALUE + "\n</parameter>\n"
QWEN_CALL = f"<tool_call>\n<function={NAME}>\n{EACH.replace('MEMBER', QWEN_MEMBER)}</function>\n</tool_call>"
GLM_MEMBER = "<arg_key>{{ k }}</arg_key><arg_value>{{ v if v is string else v | tojson }}</arg_value>"
GLM_CALL = f"<tool_call>{NAME}{EACH.replace('MEMBER', GLM_MEMBER)}</tool_call>"
LLAMA_CALL = "{{ raise_exception('One call.') if loop.index0 }}{# <|start_header_id|> #}"
LLAMA_CALL += '{"name": "' + NAME + '", "parameters": ' + JSON + "}"
MISTRAL_V3_CALL = '[TOOL_CALLS] [{"name": "' + NAME + '", "arguments": ' + JSON + ', "id": "{{ c.id }}"}]'
MISTRAL_CALL = f"[TOOL_CALLS]{NAME}ID[ARGS]{JSON}"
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
    "v41": ("deepseek_v41", [*DEEPSEEK, "<｜System｜>"], None),
    "hermes": ("qwen3", TAGGED, LISTED + writing(HERMES_CALL)),
    "qwen": ("qwen3_5", TAGGED, LISTED + writing(QWEN_CALL)),
    "glm": ("glm_moe_dsa", [*TAGGED, *GLM], LISTED + writing(GLM_CALL)),
    "llama": ("llama", ["<|python_tag|>", "<|start_header_id|>"], LISTED + writing(LLAMA_CALL)),
    "mistral_v3": ("mistral", MISTRAL[:1], LISTED + writing(MISTRAL_V3_CALL)),
    "mistral_v11": ("mistral", MISTRAL[:3], LISTED + writing(MISTRAL_CALL.replace("ID", "[CALL_ID]{{ c.id }}"))),
    "mistral": ("mistral", MISTRAL, LISTED + writing(MISTRAL_CALL.replace("ID", ""))),
    "plain": ("llama", [], TURNS.replace("CALLS", "")),
}
CALLERS = [family for family in FAMILIES if family != "plain"]
KNOWN = vars(dsml) | vars(marked) | vars(json_calls) | vars(xml_calls)
FORMATS = {family: KNOWN[f"{family.upper()}_CALLS"] for family in CALLERS}
CLOSER = "\n</parameter>"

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


def allows(tokenizer, constraint, text):
    for token in tokenizer.encode(text + EOS):
        if constraint.restrict(np.zeros(tokenizer.vocab_size, np.float32))[token] < 0:
            return False
        constraint.accept(token)
    return True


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


def drawn(tokenizer, constraint, seed):
    """Markers, the end and whatever closes a value are favoured, so that answers are short."""
    chance, tokens = np.random.default_rng(seed), []
    bias = np.zeros(tokenizer.vocab_size, np.float32)
    bias[list(b'"]},\n')] = 4
    bias[256:] = bias[list(b"</")] = 6
    while len(tokens) < 4000:
        logits, text = bias + chance.gumbel(size=len(bias)), tokenizer.decode(tokens[-12:])
        if begun := next((CLOSER[:end] for end in range(len(CLOSER) - 1, 0, -1) if text.endswith(CLOSER[:end])), ""):
            logits[ord(CLOSER[len(begun)])] += 9
        token = int(constraint.restrict(logits).argmax())
        constraint.accept(token)
        if token in tokenizer.end_ids:
            return tokenizer.decode(tokens)
        tokens.append(token)
    raise AssertionError(f"No end to {tokenizer.decode(tokens)!r}")
