"""Op definitions and verifiers for the four levels: `nn`, `exec`, `loop` and `vec`."""
