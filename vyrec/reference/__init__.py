"""What each `nn` op means, in NumPy float64. It judges compiled code and is never on the way to a result."""

from vyrec.reference.interpreter import Interpreter, logits
from vyrec.reference.numbers import decode, round_to
