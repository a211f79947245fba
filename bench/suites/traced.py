"""Models written in NumPy, against JAX, and against the built-in layers."""

from collections.abc import Iterator

from bench.case import GRENADE, Case, Form, deferred
from bench.models.catalog import WORKLOADS
from bench.traced.tasks import TASKS, Task

_OTHER_WAYS = {"physics": "forward_twice", "cell": "hoisted", "kalman": "elementwise"}
_OTHER_WAYS |= {"diffusion": "padded"}
_OTHER_WAYS |= dict.fromkeys(["fourier_1d", "fourier_2d"], "channels_first")
# The calls in one run of each, and JAX's other ways.
_JOBS: dict[str, tuple[int, list[str]]] = {
    "each_dense": (10, []),
    "each_convolutional": (5, ["channels_last"]),
    "gauss_newton": (5, []),
    "adaptive_solver": (10, ["skipping"]),
    "ppo_round": (3, []),
    "small_call": (1000, []),
}


def _form(contender: str, task: Task, steps: int, name: str = "", **way: bool) -> Form:
    build = deferred(f"bench.traced.with_{contender}:train", task, steps, **way)
    return Form(contender, build, name, quick=contender == GRENADE or name == "jit")


def _forms(task: Task) -> Iterator[Form]:
    yield _form(GRENADE, task, task.steps)
    for way in [{}, *([{_OTHER_WAYS[task.name]: True}] if task.name in _OTHER_WAYS else [])]:
        yield _form("jax", task, task.steps, ", ".join(["jit", *way]), **way)
        yield _form("jax", task, task.steps, ", ".join(["scan", *way]), scan=True, **way)


def _job_forms(job: str, calls: int, ways: list[str]) -> Iterator[Form]:
    yield Form(GRENADE, deferred("bench.traced.jobs:with_grenade", job, calls))
    for way in {}, *({name: True} for name in ways):
        build = deferred("bench.traced.jobs:with_jax", job, calls, **way)
        yield Form("jax", build, ", ".join(["jit", *way]))


def case_of(task: Task) -> Case:
    return Case(task.name, [*_forms(task)], task.name == "ppo", task.target, tolerance=0.02)


def cases(dtype: str) -> Iterator[Case]:
    yield from map(case_of, TASKS.values())
    for job, (calls, ways) in _JOBS.items():
        yield Case(f"jit/{job}", [*_job_forms(job, calls, ways)], target=1.2, tolerance=0.02)
    for workload in WORKLOADS["mlp-128"], WORKLOADS["lenet-64"]:
        builds = {
            "layers": "bench.models.with_grenade:train",
            "module": "bench.traced.with_grenade:train_by_hand",
        }
        for group, build in builds.items():
            form = Form(GRENADE, deferred(build, workload, workload.steps_in_a_run()))
            yield Case(f"{group}/{workload.name}", [form], flops=workload.training_flops())
    for task in TASKS["physics"], TASKS["cell"]:
        forms = [_form(contender, task, 1) for contender in (GRENADE, "jax")]
        yield Case(f"start/{task.name}", forms, target=4, tolerance=0.02, from_process_start=True)
