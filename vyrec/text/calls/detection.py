"""Recognises the format in which a model writes its calls."""

from collections.abc import Container

from vyrec.text.calls.dsml import DSML, V4_CALLS, V32_CALLS, V41_CALLS
from vyrec.text.calls.format import CallFormat
from vyrec.text.calls.json_calls import (
    GRANITE_CALLS,
    HERMES_CALLS,
    LLAMA_CALLS,
    MISTRAL_CALLS,
    MISTRAL_V3_CALLS,
    MISTRAL_V11_CALLS,
)
from vyrec.text.calls.marked import KIMI_CALLS, V3_CALLS, V31_CALLS
from vyrec.text.calls.xml_calls import GLM_CALLS, QWEN_CALLS

SIGNS: dict[tuple[str, ...], CallFormat] = {
    (DSML, "function_calls"): V32_CALLS,
    (DSML, " calls>"): V41_CALLS,
    (DSML,): V4_CALLS,
    (V31_CALLS.begin, "```json"): V3_CALLS,
    (V31_CALLS.begin,): V31_CALLS,
    (KIMI_CALLS.begin,): KIMI_CALLS,
    ("<|tool_call|>",): GRANITE_CALLS,
    ("<tool_call>", "<arg_key>"): GLM_CALLS,
    ("<tool_call>", "<function="): QWEN_CALLS,
    ("<tool_call>", "name", "arguments"): HERMES_CALLS,
    ("[TOOL_CALLS]", "[CALL_ID]"): MISTRAL_V11_CALLS,
    ("[TOOL_CALLS]", "[ARGS]"): MISTRAL_CALLS,
    ("[TOOL_CALLS]",): MISTRAL_V3_CALLS,
    ("<|start_header_id|>", '{"name": ', '"parameters": '): LLAMA_CALLS,
}
"""What a template that writes each format holds. The first that fits counts."""
OWN_MARKERS: dict[str, CallFormat] = {
    KIMI_CALLS.begin: KIMI_CALLS,
    "<|tool_call|>": GRANITE_CALLS,
    V3_CALLS.begin: V3_CALLS,
}
SHARED_MARKERS: dict[str, CallFormat] = {
    "<arg_key>": GLM_CALLS,
    "<tool_call>": HERMES_CALLS,
    "[ARGS]": MISTRAL_CALLS,
    "[TOOL_CALLS]": MISTRAL_V3_CALLS,
    "<|python_tag|>": LLAMA_CALLS,
}
"""Many models are tuned from these vocabularies, and a template that writes calls in some other way overrules them."""


def format_for(template: str, added_tokens: Container[str]) -> CallFormat | None:
    """The format that a model's template writes or, failing that, its vocabulary has the markers of."""
    for signs, calls in SIGNS.items():
        if all(sign in template for sign in signs):
            return calls
    markers = OWN_MARKERS | ({} if "tool_calls" in template else SHARED_MARKERS)
    return next((calls for marker, calls in markers.items() if marker in added_tokens), None)
