"""The form that a request gives its answers. It is compiled once, and each choice gets a copy."""

from dataclasses import dataclass

from vyrec.server.bodies import Body, ChatBody
from vyrec.server.failures import Refusal, blaming
from vyrec.server.fields import Json
from vyrec.server.log import log_once
from vyrec.text.answer_forms import AnswerForm
from vyrec.text.completion import Completion
from vyrec.text.tokenizer import Tokenizer
from vyrec.text.tools import checked_tools


@dataclass(frozen=True)
class RequestForm:
    answer: AnswerForm
    param: str
    """The field to blame if it cannot be enforced."""
    keeps_tags: bool = False
    tools: list[Json] | None = None
    """Those of which the model is told."""

    def constrain(self, completion: Completion) -> None:
        with blaming(self.param):
            completion.follow(self.answer, keeps_tags=self.keeps_tags)
        for note in self.answer.skipped:
            log_once(note)


def text_form(tokenizer: Tokenizer, body: Body) -> RequestForm | None:
    """Without a schema, a text is passed on as it is."""
    if (schema := body.asked_schema).definition is None:
        return None
    answer = AnswerForm(tokenizer.syntax, schema.definition, strict=schema.strict)
    return RequestForm(answer, schema.param, keeps_tags=True)


def chat_form(tokenizer: Tokenizer, body: ChatBody) -> RequestForm:
    required, (schema, param, strict) = body.tool_choice.required, body.asked_schema
    with blaming("tools", tokenizer.folder):
        offered = offered_tools(body)
        tools = offered if body.tools else None
        answer = AnswerForm(tokenizer.syntax, schema, tools, required, body.parallel_tool_calls, strict)
    return RequestForm(answer, "tools" if required or schema is None else param, tools=offered or None)


def offered_tools(body: ChatBody) -> list[Json]:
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
