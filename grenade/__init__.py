"""Composable, shape-checked neural networks that train fast on CPUs."""
