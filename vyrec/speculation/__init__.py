"""Speculative decoding: drafters guess the next tokens, and one step of the model verifies them."""
