"""vyrec: an MLIR-style compiler for DeepSeek-style inference."""

from vyrec.errors import Error
