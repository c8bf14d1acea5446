"""What each target has. Passes ask these descriptions, never a target's name."""

from vyrec.targets.cpu import CPU_NAMES, Cpu, describe_cpu
from vyrec.targets.gpu import Gpu
from vyrec.targets.names import TARGET_NAMES, Target, describe, from_text
