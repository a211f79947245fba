"""PyTorch modules: `export` makes them and `load` reads them. Importing either imports torch."""
