"""Data on its way to the engine: read once into a `Batch`, cut by a `Dataset`, and fed to ports."""
