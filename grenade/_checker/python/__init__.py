"""The meaning of Python, as far as it can be known without running it."""
