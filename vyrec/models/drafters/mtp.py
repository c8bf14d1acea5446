"""Multi-token prediction: from the state at a position and the token after it, the logits of the token after that.

The step gives the state of each token. The program gives a state too, from which it can draft further.
"""

from xdsl.ir import SSAValue

from vyrec.dialects import nn
from vyrec.models.drafters.program import DraftProgram
from vyrec.models.step import Step
from vyrec.models.streams_step import StreamsStep

CANDIDATES = 8
"""Their logits tell how sure a draft is."""


class MtpProgram(DraftProgram):
    name = "mtp"

    def tap_into(self, step: Step, h: SSAValue) -> None:
        step.graph.layer = "head"
        step.output("mtp_state", self.state_of(step, h))

    def state_of(self, builder: Step, h: SSAValue) -> SSAValue:
        """From the residual stream after the last layer, of the target or of this program."""
        return builder.final_norm(builder.head_input(h))

    def build(self) -> nn.ProgramOp:
        embedded = self.embed()
        self.enter(self.first_layer, "mtp")
        h = self.take_rows(self.layers(self.first_input(self.norm(embedded, self.gain("token")))))
        logits = self.head(normed := self.final_norm(self.head_input(h)))
        best, tokens = self.largest(logits, CANDIDATES)
        return self.graph.finish(logits=logits, next_state=self.next_state(h, normed), best=best, best_tokens=tokens)

    def first_input(self, token: SSAValue) -> SSAValue:
        (x,) = self.projected(token, [self.input("state", nn.Tensor.of(["tokens", self.hidden]))])
        return x

    def next_state(self, h: SSAValue, normed: SSAValue) -> SSAValue:
        return normed

    def projected(self, token: SSAValue, states: list[SSAValue]) -> list[SSAValue]:
        """Each state with the normalised embedding of the `token`, through one matrix or through one for each."""
        gain, hidden = self.gain("state"), self.hidden
        states = [self.norm(state, gain) for state in states]
        if self.weights.joins("draft_input", "draft_state"):
            matrix = self.weights("draft_input", hidden, 2 * hidden)
            return [self.linear(self.concat(token, state), matrix) for state in states]
        token = self.linear(token, self.weights("draft_token", hidden, hidden))
        matrix = self.weights("draft_state", hidden, hidden)
        return [self.add(token, self.linear(state, matrix)) for state in states]

    def gain(self, of: str) -> SSAValue:
        return self.weights(f"draft_{of}_gain", self.hidden)


class StreamsMtpProgram(MtpProgram, StreamsStep):
    """Its state is all the streams, before they are joined."""

    def state_of(self, builder: Step, h: SSAValue) -> SSAValue:
        return h

    def first_input(self, token: SSAValue) -> SSAValue:
        state = self.input("state", nn.Tensor.of(["tokens", self.streams.count * self.hidden]))
        return self.concat(*self.projected(token, self.each_stream(state)))

    def next_state(self, h: SSAValue, normed: SSAValue) -> SSAValue:
        return h
