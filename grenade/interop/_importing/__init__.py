"""What the readers of PyTorch and ONNX share: from a foreign graph to a network of segments."""
