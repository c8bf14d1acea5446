"""A server for OpenAI's and Anthropic's APIs. `engine` does continuous batching; the rest speaks HTTP."""
