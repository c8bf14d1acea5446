"""Writes an answer as blocks of reasoning, of text or of a call: Responses' items, Anthropic's content."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal
from uuid import uuid4

from vyrec.engine.requests import EngineRequest, Update
from vyrec.server.fields import Json
from vyrec.server.writers import Writer
from vyrec.text.completion import FinishReason
from vyrec.text.replies import CallArguments, CallStart, Content, Delta, Reasoning

Kind = Literal["reasoning", "text", "call"]


@dataclass
class Block:
    kind: Kind
    index: int
    name: str = ""
    call_id: str = ""
    id: str = field(default_factory=lambda: uuid4().hex)
    pieces: list[str] = field(default_factory=list)
    is_open: bool = True
    is_cut: bool = False

    @property
    def text(self) -> str:
        """That of a call is its arguments."""
        return "".join(self.pieces)


class BlockWriter(Writer):
    """One block is open at a time. Blank text beside a call gets none, since clients would show it as a message."""

    def __init__(self, request: EngineRequest, streams: bool) -> None:
        super().__init__([request], streams)
        self.request = request
        self.blocks: list[Block] = []
        self.finish_reason: FinishReason | None = None
        self.reasoning_tokens = 0
        self._tokens = 0
        self._blank: list[str] = []

    @abstractmethod
    def opened(self, block: Block) -> Iterator[Json]: ...

    @abstractmethod
    def extended(self, block: Block, text: str) -> Iterator[Json]: ...

    @abstractmethod
    def closed(self, block: Block) -> Iterator[Json]: ...

    def has(self, kind: Kind) -> bool:
        return any(block.kind == kind for block in self.blocks)

    def push(self, index: int, update: Update) -> list[Json]:
        self._tokens += update.token is not None
        events = [event for delta in update.deltas for event in self._add(delta)]
        if update.finish_reason:
            self.finish_reason = update.finish_reason
            events += self._finish()
        return events

    def _add(self, delta: Delta) -> Iterator[Json]:
        match delta:
            case Reasoning(text):
                self.reasoning_tokens = self._tokens
                yield from self._write("reasoning", text)
            case Content(text) if text.isspace() and not self._is_in("text"):
                self._blank.append(text)
            case Content(text) if text:
                yield from self._write("text", "".join([*self._blank, text]))
                self._blank.clear()
            case CallStart(index, name):
                self._blank.clear()
                call_id = self.request.completion.tokenizer.syntax.call_id(index)
                yield from self._open(Block("call", len(self.blocks), name, call_id))
            case CallArguments(_, text):
                yield from self._write("call", text)
                yield from self._close()

    def _finish(self) -> Iterator[Json]:
        """An answer that the model has ended has a text, if an empty one, or a call."""
        is_cut = self.finish_reason == "length"
        if not (self.has("text") or self.has("call")) and (self._blank or not is_cut):
            yield from self._write("text", "".join(self._blank))
        yield from self._close(is_cut)

    def _is_in(self, kind: Kind) -> bool:
        return bool(self.blocks) and self.blocks[-1].is_open and self.blocks[-1].kind == kind

    def _write(self, kind: Kind, text: str) -> Iterator[Json]:
        if not self._is_in(kind):
            yield from self._open(Block(kind, len(self.blocks)))
        self.blocks[-1].pieces.append(text)
        yield from self.extended(self.blocks[-1], text)

    def _open(self, block: Block) -> Iterator[Json]:
        yield from self._close()
        self.blocks.append(block)
        yield from self.opened(block)

    def _close(self, is_cut: bool = False) -> Iterator[Json]:
        if self.blocks and (block := self.blocks[-1]).is_open:
            block.is_open, block.is_cut = False, is_cut
            yield from self.closed(block)
