"""Whole networks, each described once and built by every contender."""
