"""The layers over sequences, and RecurrentNetwork. `grenade` itself exports them all."""

from grenade.recurrent._cells import GRU, LSTM, BasicRecurrent, PeepholeLSTM
from grenade.recurrent._convolution import Convolution1D
from grenade.recurrent._network import RecurrentNetwork
from grenade.recurrent._pooling import (
    AveragePooling1D,
    GlobalAveragePooling1D,
    GlobalMaxPooling1D,
    Pooling1D,
)
from grenade.recurrent._steps import Bidirectional, EachStep, LastStep

__all__ = [
    "GRU",
    "LSTM",
    "AveragePooling1D",
    "BasicRecurrent",
    "Bidirectional",
    "Convolution1D",
    "EachStep",
    "GlobalAveragePooling1D",
    "GlobalMaxPooling1D",
    "LastStep",
    "PeepholeLSTM",
    "Pooling1D",
    "RecurrentNetwork",
]
