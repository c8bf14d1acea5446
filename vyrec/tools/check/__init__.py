"""Holds compiled code against the reference: a whole source with `vyrec check`, one kernel with `vyrec kernel`."""
