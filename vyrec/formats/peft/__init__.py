"""Reads LoRA adapters as PEFT saves them."""
