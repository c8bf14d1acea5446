"""CPUs: what describes one, which one this is, and their names."""

from vyrec.targets.cpu.description import AMX, KNOWN_FEATURES, Cpu
from vyrec.targets.cpu.detection import ARM_BITS, AUXILIARY_WORDS, TILE_REQUEST, host
from vyrec.targets.cpu.names import CPU_NAMES, NAMED_CPUS, describe_cpu, read_cpu
