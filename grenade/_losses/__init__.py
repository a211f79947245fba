"""Losses, and the checks of their targets."""
