"""The order of a recurrent operator's gates, on which reading and writing must agree."""

GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}
"""By operator, the number of our gate for each of ONNX's."""
