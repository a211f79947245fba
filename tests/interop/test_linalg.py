"""Linear algebra goes to C, and what a format lacks is refused by name."""

import numpy as np
import pytest
from numpy import linalg

import grenade as g
from grenade import interop
from tests.interop.c import check, compiled, needs_c
from tests.program.linalg.test_values import definite, joined, regular

SHARED = np.arange(9.0).reshape(3, 3) ** 2


def systems(x):
    a = regular(x)
    solved = linalg.solve(x, x[0, :, :2]), linalg.solve(SHARED, x), linalg.inv(x[0])
    triangular = g.solve_triangular(a, x), g.solve_triangular(a[0], x[1, 0], lower=True)
    factors = linalg.cholesky(definite(x)), linalg.cholesky(definite(x[0]), upper=True)
    slope = g.grad(lambda a: linalg.cholesky(definite(a)).sum() + linalg.inv(a).sum())(a)
    determinants = linalg.det(x), *linalg.slogdet(x), linalg.det(x[0, :1, :1])
    return joined([*solved, *triangular, *factors, slope, *determinants])


@needs_c
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_systems_in_c(tmp_path, dtype):
    x = np.random.default_rng(0).standard_normal((6, 2, 3, 3), np.float32)
    check(g.Network((2, 3, 3), g.Lambda(systems), dtype=dtype), x, tmp_path)


@needs_c
def test_c_reports_a_matrix_that_numpy_would_refuse(tmp_path):
    def both(x):
        return g.scan(lambda s, a: (s := s + linalg.cholesky(a) + linalg.inv(a), s), np.eye(2), x)[
            1
        ]

    net = g.Network(("time", 2, 2), g.Lambda(both))
    x = np.array([[np.eye(2), [[1, 2], [0.5, 1]], -np.eye(2), np.eye(2)]])
    statuses, y = compiled(net, tmp_path)(x)
    assert statuses.tolist() == [[0, 3, 3, 0]]
    assert y[0, -1].tolist() == [5, 0, 0, 5]
    assert "Returns 3" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    ("function", "name"),
    [(linalg.eigvalsh, "Eigh"), (linalg.pinv, "SVD"), (lambda a: linalg.qr(a).R, "QR")],
)
def test_c_has_no_lapack(tmp_path, function, name):
    with pytest.raises(ValueError, match=f"cannot be written as C: it uses {name}"):
        interop.to_c(g.Network((3, 3), g.Lambda(function)), tmp_path / "model.c")


@pytest.mark.parametrize("format", ["onnx", "torch"])
@pytest.mark.parametrize(
    ("function", "name"),
    [
        (linalg.inv, "Solve"),
        (linalg.cholesky, "Cholesky"),
        (lambda a: a * linalg.det(a), "Determinant"),
        (lambda a: linalg.eigh(a)[1], "Eigh"),
        (lambda a: linalg.svd(a).Vh, "SVD"),
        (lambda a: linalg.qr(a).R, "QR"),
    ],
)
def test_other_formats_refuse_by_name(tmp_path, format, function, name):
    pytest.importorskip(format)
    net = g.Network((3, 3), g.Lambda(function))
    with pytest.raises(ValueError, match=f"cannot be written as .*: it uses {name}"):
        interop.to_onnx(net, tmp_path / "model.onnx") if format == "onnx" else interop.to_torch(net)
