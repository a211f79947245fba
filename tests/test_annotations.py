import numpy as np
import pytest

import grenade as g


def test_array_annotations_are_enforced_under_test(monkeypatch):
    layer = g.FullyConnected(2, 3).initialized(2)
    monkeypatch.setattr(g.FullyConnected, "parameters", {"weight": np.ones(6)})
    with pytest.raises(AssertionError, match=r"FullyConnected\.weight: return is float64\(6,\)"):
        _ = layer.weight
