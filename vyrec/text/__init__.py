"""Text on top of a model that maps tokens to logits: tokenizers, chat templates, sampling and generation."""
