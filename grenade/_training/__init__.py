"""The parts of `Trainer`: the in-place step, `fit`, scoring and callbacks."""
