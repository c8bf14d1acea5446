"""`/v1/chat/completions`"""

from vyrec.server.bodies import ChatBody
from vyrec.server.chat_choice import ChatChoice
from vyrec.server.choices import Choice, answer_for
from vyrec.server.failures import Refusal, blaming
from vyrec.server.forms import ChatForm
from vyrec.server.jobs import Job
from vyrec.text.generation import LanguageModel, fitting_prompt, tokenizer_of


def chat_choices(model: LanguageModel, body: ChatBody) -> list[Choice]:
    check_together(body)
    tokenizer = tokenizer_of(model)
    form = ChatForm(tokenizer, body)
    # It is OpenAI's newer name for the role. Most templates would drop the message, or write a role never trained on.
    messages = [each | {"role": "system"} if each.get("role") == "developer" else each for each in body.messages]
    with blaming("messages", tokenizer.folder):
        prompt = fitting_prompt(model, tokenizer.encode_chat(messages, thinking=body.thinks, tools=form.tools))
    choices: list[Choice] = []
    for number in range(body.n):
        answer = answer_for(model, body, prompt, number, body.max_completion_tokens or body.max_tokens, continues=False)
        form.constrain(answer)
        job = Job(answer, body.top_logprobs if body.logprobs else None)
        choices.append(ChatChoice(job, form))
    return choices


def check_together(body: ChatBody) -> None:
    if body.top_logprobs and not body.logprobs:
        raise Refusal("top_logprobs needs logprobs to be true.", "top_logprobs", "invalid_value")
    if body.tool_choice.required and not body.tools:
        raise Refusal("tool_choice asks for a call, but there are no tools.", "tool_choice", "invalid_value")
