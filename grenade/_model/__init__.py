"""What a model is: a tree of descriptions that can be traced, and the spec that follows."""
