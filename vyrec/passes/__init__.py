"""One pass a file. `pipeline` lists them in order and runs them."""
