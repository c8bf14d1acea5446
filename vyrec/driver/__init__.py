"""Joins the compiler and the runtime. xDSL is imported only when something must be compiled."""
