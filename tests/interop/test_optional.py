import subprocess
import sys
from pathlib import Path

import pytest

import grenade as g
from grenade import interop


def test_importing_it_loads_neither_torch_nor_onnx():
    code = "import sys, grenade.interop; assert not {'torch', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(g.__file__).parents[1])


@pytest.mark.parametrize(
    ("package", "call"),
    [
        ("torch", lambda net: interop.to_torch(net)),
        ("torch", lambda net: interop.from_torch(None, 2)),
        ("onnx", lambda net: interop.to_onnx(net, "net.onnx")),
        ("onnx", lambda net: interop.from_onnx("net.onnx")),
    ],
)
def test_a_missing_package_gives_the_command_that_installs_it(package, call, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        call(g.Network(2, g.Relu()))
