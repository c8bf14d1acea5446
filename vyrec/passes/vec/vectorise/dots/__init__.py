"""The generator of dot products, and its methods in vector registers and in AMX tiles."""
