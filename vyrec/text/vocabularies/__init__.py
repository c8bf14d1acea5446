"""Reads each kind of tokenizer file into a `Vocabulary`."""
