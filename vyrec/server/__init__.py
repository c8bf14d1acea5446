"""An OpenAI-compatible server. `engine` shares a model's steps among requests; the rest speaks HTTP."""
