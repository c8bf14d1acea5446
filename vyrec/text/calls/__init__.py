"""Each family's format for tool calls: how they are written, read and constrained."""
