"""Whether a network can take a sequence in pieces: as a stream, or by handing on its state."""

from grenade._base.errors import ShapeError
from grenade._plan import regime_for
from grenade._program.streaming import Obstacle, Streamed, streamed
from grenade._program.timing import has_steps
from grenade._running.batch import Form
from grenade._running.programs import inference_trace
from grenade._running.signature import Signature

_OUTGROWS_STATE = "it needs more of the earlier steps than the state holds"


def _rewritten(signature: Signature, has_state: bool) -> Streamed:
    dtypes = (signature.dtype,) * len(signature.inputs)
    form = Form(regime_for(1, signature.dtype), dtypes, has_state=has_state)
    trace, run = inference_trace(signature, form)
    return streamed(trace, run.first_state.values())


def stream_program(signature: Signature, *, has_state: bool = False) -> Streamed:
    """From the ports "x" to "y", in the network's dtype. Raises if a layer looks ahead."""
    program = signature.cached(("streamed", has_state), _rewritten, has_state)
    for obstacle in program.obstacles:
        raise ShapeError(str(obstacle))
    return program


def require_steps_by_state(signature: Signature) -> None:
    """Raises unless the state is all that a stream would remember."""
    for equation in stream_program(signature, has_state=True).remembering:
        raise ShapeError(str(Obstacle(equation, _OUTGROWS_STATE)), fix="use the network's stream()")


def why_no_state(signature: Signature) -> str | None:
    """What would give each step as if the sequence began with this call, against expectation.

    A layer that looks ahead, or sums the steps up, is understood to see this call's alone.
    """
    program = signature.cached(("streamed", True), _rewritten, True)
    found = [Obstacle(equation, _OUTGROWS_STATE) for equation in program.remembering]
    found += [each for each in program.obstacles if each.equation.primitive.looks_back]
    return next((str(each) for each in found if any(map(has_steps, each.equation.outputs))), None)
