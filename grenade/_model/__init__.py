"""What a layer is: a description that can be traced, and that may hold weights."""
