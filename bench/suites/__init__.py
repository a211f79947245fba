"""The cases of each suite.

A builder imports its library itself, so that each contender's process loads only its own.
"""
