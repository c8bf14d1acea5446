"""The decode loop under `generate`, `vyrec run` and the server."""
