"""`/v1/messages`"""

from dataclasses import dataclass

from vyrec.server.chat import chat_requests
from vyrec.server.fields import Json
from vyrec.server.messages.body import CountBody, MessageBody
from vyrec.server.messages.writer import MessageWriter
from vyrec.server.tokens import chat_tokens
from vyrec.text.language_model import LanguageModel


@dataclass
class Messages:
    model: LanguageModel
    name: str

    def create(self, body: MessageBody) -> MessageWriter:
        (request,) = chat_requests(self.model, body.as_chat())
        return MessageWriter(request, body.stream, self.name, body.max_tokens)

    def count(self, body: CountBody) -> Json:
        return {"input_tokens": len(chat_tokens(self.model, body.as_chat()))}
