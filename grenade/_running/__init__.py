"""From a traced function to a result: its weights, its programs, and the calls that run them."""
