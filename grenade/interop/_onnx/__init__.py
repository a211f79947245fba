"""ONNX models: `export` writes them and `load` reads them. Importing either imports onnx."""
