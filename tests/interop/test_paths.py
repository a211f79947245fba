from pathlib import Path

import pytest

import grenade as g
from grenade import interop
from tests.engine import HOME


@pytest.mark.parametrize("form", [str, Path])
@pytest.mark.parametrize("kind", ["haskell", "onnx"])
def test_a_tilde_is_the_home_folder(kind, form, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv(HOME, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    net, path = g.Network(2, g.FullyConnected(2, 3)), form("~/net")
    if kind == "onnx":
        pytest.importorskip("onnx")
        interop.to_onnx(net, path)
        back = interop.from_onnx(path)
    else:
        interop.save_haskell(net, path)
        back = interop.load_haskell(g.Network(2, g.FullyConnected(2, 3)), path)
    assert back([1, 2]).tolist() == pytest.approx(net([1, 2]).tolist())
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "home", tmp_path / "home" / "net"]
