"""Optimizers and schedules. They are values; their formulas are the engine's."""
