"""Works out, from the memory that there is, the options of the passes that place a model."""
