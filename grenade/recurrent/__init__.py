"""The layers over sequences, and RecurrentNetwork. `grenade` itself exports them all."""

from grenade.recurrent._cells import GRU, LSTM, BasicRecurrent, PeepholeLSTM
from grenade.recurrent._convolution import Convolution1D
from grenade.recurrent._network import RecurrentNetwork
from grenade.recurrent._steps import Bidirectional, EachStep, LastStep

__all__ = [
    "GRU",
    "LSTM",
    "BasicRecurrent",
    "Bidirectional",
    "Convolution1D",
    "EachStep",
    "LastStep",
    "PeepholeLSTM",
    "RecurrentNetwork",
]
