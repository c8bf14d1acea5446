"""The methods of `Step` that build each kind of attention and of feed-forward network."""
