"""Translators from the `vec` level. They decide nothing: every choice is already in the IR."""
