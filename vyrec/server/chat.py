"""From a chat's body to its prompt and its completions. Every API with messages comes through here."""

from itertools import islice

from vyrec.engine.requests import EngineRequest
from vyrec.server.bodies import ChatBody
from vyrec.server.engine_requests import engine_requests
from vyrec.server.failures import Refusal, blaming
from vyrec.server.fields import MOST_LOGGED
from vyrec.server.forms import RequestForm, chat_form
from vyrec.server.log import log_once
from vyrec.text.chats.chat import Chat
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.prompts import Prompt, chat_prompt, check_start, predicted_tokens
from vyrec.text.tokenizer import Tokenizer


def chat_requests(model: LanguageModel, body: ChatBody) -> list[EngineRequest]:
    check_together(body)
    tokenizer = tokenizer_of(model)
    form = chat_form(tokenizer, body)
    with blaming("messages", tokenizer.folder):
        chat = chat_of(tokenizer, body, form)
        prompt = Prompt(chat_prompt(model, chat), chat.continues, is_chat=True)
    with blaming("prediction"):
        prediction = predicted_tokens(model, body.prediction.text) if body.prediction else []
    requests = list(engine_requests(model, body, prompt, form))
    for request in requests:
        request.prediction = prediction
    return requests


def chat_of(tokenizer: Tokenizer, body: ChatBody, form: RequestForm) -> Chat:
    # It is OpenAI's newer name for the role. Most templates would drop the message, or write a role never trained on.
    messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in body.messages]
    variables = body.template_variables
    for name in islice((name for name in variables if name not in tokenizer.template_variables), MOST_LOGGED):
        log_once(f"The variable {name!r:.60} is ignored, since the chat template does not read it.")
    chat = tokenizer.checked_chat(
        messages,
        tools=form.tools,
        thinking=body.thinks,
        reasoning_effort=body.effort,
        preserve_thinking=body.chat_template_kwargs.preserves_thinking,
        continue_final_message=body.continue_final_message,
        schema=body.asked_schema.definition,
        variables=variables,
    )
    check_continuation(body, chat)
    return chat


def check_together(body: ChatBody) -> None:
    if body.top_logprobs and not body.logprobs:
        raise Refusal("top_logprobs needs logprobs to be true.", "top_logprobs", "invalid_value")
    if body.tool_choice.required and not body.tools:
        raise Refusal("tool_choice asks for a call, but there are no tools.", "tool_choice", "invalid_value")


def check_continuation(body: ChatBody, chat: Chat) -> None:
    if body.add_generation_prompt == chat.continues:
        fault = (
            "cannot go with a message that is continued" if chat.continues else "is false only to continue a message"
        )
        cure = "Leave it out, and set continue_final_message to choose."
        raise Refusal(f"add_generation_prompt {fault}. {cure}", "add_generation_prompt", "invalid_value")
    with blaming(body.asked_schema.param):
        check_start(chat)
