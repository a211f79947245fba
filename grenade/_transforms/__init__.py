"""Transformations of users' functions, and the compiled calls that they return."""
