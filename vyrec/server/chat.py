"""`/v1/chat/completions`"""

from vyrec.engine.requests import EngineRequest
from vyrec.server.bodies import ChatBody
from vyrec.server.chat_choice import ChatChoice
from vyrec.server.choices import Choice, completion_for
from vyrec.server.failures import Refusal, blaming
from vyrec.server.forms import ChatForm
from vyrec.text.chat import Chat
from vyrec.text.language_model import LanguageModel, tokenizer_of
from vyrec.text.prompts import chat_prompt, predicted_tokens


def chat_choices(model: LanguageModel, body: ChatBody) -> list[Choice]:
    check_together(body)
    tokenizer = tokenizer_of(model)
    form = ChatForm(tokenizer, body)
    # It is OpenAI's newer name for the role. Most templates would drop the message, or write a role never trained on.
    messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in body.messages]
    with blaming("messages", tokenizer.folder):
        chat = tokenizer.checked_chat(
            messages,
            tools=form.tools,
            thinking=body.thinks,
            reasoning_effort=body.effort,
            preserve_thinking=body.chat_template_kwargs.preserves_thinking,
            continue_final_message=body.continue_final_message,
            schema=body.response_format.definition,
        )
        check_continuation(body, chat)
        prompt = chat_prompt(model, chat)
    with blaming("prediction"):
        prediction = predicted_tokens(model, body.prediction.text) if body.prediction else []
    choices: list[Choice] = []
    max_tokens = body.max_completion_tokens or body.max_tokens
    for number in range(body.n):
        completion = completion_for(model, body, prompt, number, max_tokens, continues=chat.continues)
        form.constrain(completion)
        completion.reader = form.reader(completion)
        request = EngineRequest(completion, body.top_logprobs if body.logprobs else None, prediction=prediction)
        choices.append(ChatChoice(request, form.call_id))
    return choices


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
    if chat.continues and chat.messages[-1]["content"] and chat.schema is not None:
        fault = (
            "response_format holds a whole completion to its form, so the last message cannot begin that completion."
        )
        raise Refusal(f"{fault} Leave one of them out.", "response_format", "invalid_value")
