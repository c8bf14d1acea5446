"""From messages to a prompt: a checkpoint's Jinja template, or DeepSeek's own formats."""
