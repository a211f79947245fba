"""From a description to a result: blueprints, weights, lowering to plans, and running them."""
