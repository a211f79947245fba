"""The primitives, a family to a file, each with the functions through which it is used."""
