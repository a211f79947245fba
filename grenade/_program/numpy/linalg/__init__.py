"""`np.linalg`, but for the functions that are other names for products."""

from grenade._program.numpy.linalg import (  # noqa: F401
    factorizations,
    fitting,
    norms,
    powers,
    solving,
)
