"""Primitives on stacks of matrices. No matrix has padding, though a stack may."""
