"""GPUs, through SPIR-V."""
