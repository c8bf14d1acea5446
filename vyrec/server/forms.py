"""The form that a request gives its answers. It is compiled once, and each choice gets a copy."""

from vyrec.server.bodies import Body, ChatBody
from vyrec.server.failures import Refusal, blaming
from vyrec.server.fields import Json
from vyrec.server.log import log_once
from vyrec.text.answer_forms import AnswerForm
from vyrec.text.completion import Completion
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.tools import checked_tools


class TextForm:
    def __init__(self, tokenizer: Tokenizer, body: Body) -> None:
        schema = body.asked_schema
        self._body, self._param = body, schema.param
        self._form = AnswerForm(tokenizer.syntax, schema.definition, strict=schema.strict)
        self._is_read, self._keeps_tags = schema.definition is not None, True

    def constrain(self, completion: Completion) -> None:
        if not self._is_read:
            return
        with blaming(self._param):
            completion.follow(self._form, keeps_tags=self._keeps_tags)
        if completion.constraint and self._body.ignore_eos:
            raise Refusal("ignore_eos cannot go with a form that the answer must take.", "ignore_eos", "invalid_value")
        for note in self._form.skipped:
            log_once(note)


class ChatForm(TextForm):
    def __init__(self, tokenizer: Tokenizer, body: ChatBody) -> None:
        required, schema = body.tool_choice.required, body.asked_schema
        self._body, self._param = body, "tools" if required or schema.definition is None else schema.param
        self._is_read, self._keeps_tags = True, False
        with blaming("tools", tokenizer.folder):
            self.tools = offered_tools(body) or None
            tools = (self.tools or []) if body.tools else None
            self._form = AnswerForm(
                tokenizer.syntax, schema.definition, tools, required, body.parallel_tool_calls, schema.strict
            )


def offered_tools(body: ChatBody) -> list[Json]:
    """Those of which the model is told."""
    if body.tool_choice.type == "none":
        return []
    tools = {tool["function"]["name"]: tool for tool in checked_tools(body.tools)}
    if not (allowed := body.tool_choice.allowed_tools):
        return list(tools.values())
    names = {tool.function.name for tool in allowed.tools}
    if unknown := names - tools.keys():
        raise Refusal(
            f"tool_choice allows {min(unknown)!r:.60}, but no tool has that name.", "tool_choice", "invalid_value"
        )
    return [tool for name, tool in tools.items() if name in names]
