"""`vec` to LLVM IR text for NVPTX, as one lane runs it."""
