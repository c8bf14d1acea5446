"""Qwen3-MoE for vyrec."""

from vyrec_qwen3_moe.config import Qwen3Moe
from vyrec_qwen3_moe.head_norm import HeadNormOp
