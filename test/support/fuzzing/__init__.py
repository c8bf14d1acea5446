"""Each seed draws a model or a graph and a way to compile it, and then many cases for that code."""
