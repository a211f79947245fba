"""The suites that run whole networks: training, shapes, roofline, pure and inference."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bench import ceilings
from bench.case import BANDWIDTH, GRENADE, PEAK, Case, Form, deferred
from bench.models import spec
from bench.models.catalog import SHAPES, TARGETS, WORKLOADS

_TRAINING_TOLERANCE = 0.02  # rounding flips a few Relus in a run, and the flips add up
_LEAST_STREAMED = 2**20  # fewer bytes stay in the cores' own caches


def _form(
    contender: str, function: str, workload: spec.Workload, name: str = "", **keywords: object
) -> Form:
    steps = keywords.pop("steps", workload.steps_in_a_run())
    build = deferred(f"bench.models.with_{contender}:{function}", workload, steps, **keywords)
    return Form(contender, build, name, quick=not keywords.get("compiled"))


def _torch_forms(workload: spec.Workload) -> Iterator[Form]:
    form = partial(_form, "torch", "train", workload)
    has_images = workload.has(spec.Conv, spec.Deconv)
    yield form("eager")
    if has_images:
        yield form("channels-last", channels_last=True)
    if not workload.has(spec.Recurrent):  # torch.compile leaves recurrent layers to eager mode
        yield form("compile", compiled=True)
    if has_images:
        yield form("compile, channels-last", compiled=True, channels_last=True)
    if workload.has(spec.Transformer):  # on short sequences, the fused kernel is not the fastest
        yield form("compile, plain attention", compiled=True, fused_attention=False)


def _jax_forms(workload: spec.Workload) -> Iterator[Form]:
    form = partial(_form, "jax", "train", workload)
    yield form("jit")
    if workload.has(spec.MaxPool):
        yield form("jit, reshape-pool", reshape_pool=True)
    # Inside a loop, XLA runs large convolutions 2 to 30 times slower: vgg takes 10 s a step.
    if not workload.has(spec.Conv, spec.Deconv, spec.Conv1D) or workload.training_flops() < 2e8:
        yield form("scan", scan=True)


def training_case(
    workload: spec.Workload,
    *,
    target: float | None = None,
    peers: tuple[str, ...] = ("torch", "jax"),
    quick: bool = False,
) -> Case:
    """One `Trainer.step` against each form of the peers' steps."""
    forms = [_form(GRENADE, "train", workload), *_torch_forms(workload), *_jax_forms(workload)]
    forms = [form for form in forms if form.contender in (GRENADE, *peers)]
    flops = workload.training_flops()
    return Case(workload.name, forms, quick, target, flops, tolerance=_TRAINING_TOLERANCE)


def _named(dtype: str, *names: str) -> list[spec.Workload]:
    return [replace(WORKLOADS[name], dtype=dtype) for name in names]


def training(dtype: str) -> Iterator[Case]:
    for workload, target in TARGETS.items():
        quick = workload.name == "circles"
        yield training_case(replace(workload, dtype=dtype), target=target, quick=quick)

    wide, lenet = _named(dtype, "wide", "lenet-64")
    fast = _form(GRENADE, "train", wide, precision="fast")
    yield Case("fast/wide", [fast], flops=wide.training_flops())

    for workload in _named(dtype, "circles", "mlp-1", "lenet-1", "vgg", "char"):
        single = replace(workload, batch=1)
        forms = [_form(contender, "predict", single) for contender in (GRENADE, "torch", "jax")]
        name = workload.name.removesuffix("-1")
        yield Case(f"predict/{name}", forms, name == "circles", flops=single.forward_flops())

    forms = [_form(contender, "train", lenet, steps=1) for contender in (GRENADE, "torch", "jax")]
    forms[1:] = [replace(form, quick=False) for form in forms[1:]]
    yield Case("start/lenet", forms, quick=True, target=4, from_process_start=True)


def shapes(dtype: str) -> Iterator[Case]:
    for workload in SHAPES:
        quick = workload.name == "mlp-odd"
        case = training_case(replace(workload, dtype=dtype), target=1, quick=quick)
        # Loading a compiled model is most of this suite's time, so each case gets only one.
        skipped = ["compile"] if workload.has(spec.Conv, spec.Deconv) else []
        yield replace(case, forms=[form for form in case.forms if form.name not in skipped])


def roofline(dtype: str) -> Iterator[Case]:
    for workload in (replace(each, dtype=dtype) for each in (*TARGETS, *SHAPES)):
        flops, size = workload.training_flops(), workload.weight_count() * np.dtype(dtype).itemsize
        # Each pass reads the weights, and the update reads and writes them and their state.
        arrays = 3 if workload.optimizer == "adam" else 2
        held, moved = arrays * size, (2 + 2 * arrays) * size
        forms = [
            _form(GRENADE, "train", workload),
            Form(PEAK, partial(ceilings.arithmetic, flops, dtype)),
        ]
        if held > _LEAST_STREAMED:
            forms.append(Form(BANDWIDTH, partial(ceilings.bandwidth, held, moved)))
        yield Case(workload.name, forms, workload.name == "mlp-1", flops=flops, bytes_moved=moved)


def pure(dtype: str) -> Iterator[Case]:
    for workload in _named(dtype, "circles", "mlp-1", "lenet-1"):
        forms = [_form(GRENADE, "train_purely", workload), _form("jax", "train", workload, "jit")]
        quick = workload.name == "circles"
        yield Case(workload.name, forms, quick, target=1, tolerance=_TRAINING_TOLERANCE)


def inference(dtype: str) -> Iterator[Case]:
    for workload in _named(dtype, "mlp-128", "lenet-64", "char"):
        forms = [_form(GRENADE, "predict", workload)]
        # ONNX Runtime has no float64 convolution or LSTM.
        for exporter in (GRENADE, "torch") if dtype == "float32" else ():
            form = _form("onnxruntime", "predict", workload, f"from {exporter}", exporter=exporter)
            forms.append(replace(form, needs=("onnx", exporter), quick=exporter == GRENADE))
        yield Case(workload.name, forms, workload.name == "mlp-128", 1, workload.forward_flops())
