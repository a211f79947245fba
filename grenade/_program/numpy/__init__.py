"""What NumPy's functions mean on traced arrays. Importing a family enters it in `OPERATIONS`."""

from grenade._program.numpy import (  # noqa: F401
    assigning,
    attention,
    building,
    complex_numbers,
    creation,
    elementwise,
    formulas,
    indexing,
    joining,
    linalg,
    ordering,
    ours,
    products,
    reductions,
    shapes,
)
