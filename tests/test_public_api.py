"""Every public name and signature is recorded, so that no break slips in unseen.

After a change that is meant, `python -m tests.test_public_api` writes the record again.
"""

import doctest
import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import grenade
from grenade._base.keywords import _FOREIGN_NAMES

RECORD = Path(__file__).parent / "data" / "public-api.txt"
REGROUPINGS = {"layers", "recurrent"}  # of names that are also at the top
PROTOCOLS = {
    *("__bool__", "__call__", "__contains__", "__getitem__", "__iter__", "__len__"),
    *("__add__", "__mul__", "__neg__", "__radd__", "__rmul__", "__sub__", "__truediv__"),
}


def public_objects():
    names = (module.name for module in pkgutil.iter_modules(grenade.__path__))
    public = [name for name in names if not name.startswith("_") and name not in REGROUPINGS]
    for module in [grenade, *(importlib.import_module(f"grenade.{name}") for name in public)]:
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}", getattr(module, name)


def documented_objects():
    """Once each. The names in `grenade.typing` are for annotations, and the manual lists them."""
    named = [pair for pair in public_objects() if not pair[0].startswith("grenade.typing.")]
    return [*{id(value): (name, value) for name, value in named}.values()]


def is_ours(kind):
    return kind.__module__.partition(".")[0] == "grenade"


def public_bases(kind):
    """The nearest that a user can name."""
    exported = [value for _, value in public_objects()]
    for base in kind.__bases__:
        if base in exported or not is_ours(base):
            yield base
        else:
            yield from public_bases(base)


def members(kind):
    """Its public attributes, less those recorded under a base."""
    inherited = {above for base in public_bases(kind) for above in base.__mro__}
    found = {}
    for owner in reversed([owner for owner in kind.__mro__ if owner not in inherited]):
        found |= dict.fromkeys(inspect.get_annotations(owner)) | dict(vars(owner))
    names = (name for name in found if not name.startswith("_") or name in PROTOCOLS)
    # scikit-learn adds these to its subclasses, as its version sees fit.
    return {name: found[name] for name in sorted(names) if not name.endswith("_request")}


def is_method(member):
    return inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)


def signature(function):
    """Without annotations, which each release of Python and NumPy prints differently."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def record():
    for name, value in public_objects():
        if name.startswith("grenade.typing."):
            yield name
            continue
        if not inspect.isclass(value):
            yield name + (signature(value) if callable(value) else "")
            continue
        has_constructor = inspect.isfunction(value.__init__)
        bases = [base.__name__ for base in public_bases(value) if base is not object]
        yield (
            f"{name}{signature(value.__init__) if has_constructor else ''}"
            + (f" < {', '.join(bases)}" if bases else "")
        )
        for key, member in members(value).items():
            is_settable = isinstance(member, property) and member.fset
            call = signature(getattr(value, key)) if is_method(member) else ""
            yield f"    .{key}{call}{' (settable)' if is_settable else ''}"


def test_the_public_api_is_as_recorded():
    assert list(record()) == RECORD.read_text("utf-8").splitlines(), __doc__


def test_the_regroupings_add_no_names():
    for name in REGROUPINGS:
        assert set(importlib.import_module(f"grenade.{name}").__all__) <= set(grenade.__all__)


def test_every_public_name_has_a_docstring():
    missing = []
    for name, value in documented_objects():
        if not value.__doc__ or value.__doc__.startswith(f"{name.rpartition('.')[2]}("):
            missing.append(name)  # the second is what a dataclass writes for itself
        for key, member in members(value).items() if inspect.isclass(value) else ():
            is_code = is_method(member) or isinstance(member, property | functools.cached_property)
            if is_code and key not in PROTOCOLS and not inspect.getdoc(getattr(value, key)):
                missing.append(f"{name}.{key}")
    assert not missing


MADE_BY_GRENADE = {grenade.Array, grenade.Stream, grenade.Tape, grenade.Tensors}


def constructor_or_function(value):
    function = value.__init__ if inspect.isclass(value) else value
    return [function] if inspect.isfunction(function) and value not in MADE_BY_GRENADE else []


def test_the_reference_has_every_public_name():
    pages = (Path(__file__).parents[1] / "docs" / "reference").glob("*.md")
    names = re.findall(r"^::: (\S+)", "".join(page.read_text("utf-8") for page in pages), re.M)
    listed = [pkgutil.resolve_name(name) for name in names]
    assert not [name for name, value in documented_objects() if value not in listed]


def test_every_argument_is_described():
    missing = []
    for name, value in documented_objects():
        described = re.findall(r"^    \*?(\w+): ", inspect.getdoc(value), re.MULTILINE)
        for function in constructor_or_function(value):
            arguments = inspect.signature(function).parameters
            missing += [f"{name}({each})" for each in arguments.keys() - {"self", *described}]
    assert not missing


def test_no_signature_shows_a_private_name_or_returns_any():
    found = []
    for name, value in documented_objects():
        functions = dict.fromkeys([name], *constructor_or_function(value))
        for key, member in members(value).items() if inspect.isclass(value) else ():
            functions[f"{name}.{key}"] = getattr(
                member, "fget", getattr(member, "__func__", member)
            )
        for key, function in functions.items():
            if inspect.isfunction(function) and not key.endswith("__"):
                shown = inspect.signature(function)
                shown = shown.replace(
                    parameters=[p for n, p in shown.parameters.items() if n != "self"]
                )
                if re.search(r"\b_\w|-> Any$", str(shown)):
                    found.append(f"{key}{shown}")
    assert not found


@pytest.mark.parametrize(("name", "value"), documented_objects(), ids=dict(documented_objects()))
def test_the_example_in_a_docstring_runs(name, value, tmp_path, monkeypatch):
    for needed in re.findall(r">>> (?:import|from) (torch|onnx)", value.__doc__):
        pytest.importorskip(needed)
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "g": grenade, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert attempted, "it has no example"
    assert not failed, "".join(report)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Linear", "did you mean `FullyConnected`?"),
        ("Dense", "did you mean `FullyConnected`?"),
        ("Conv2d", "did you mean `Convolution`?"),
        ("Conv2D", "did you mean `Convolution`?"),
        ("Conv1D", "did you mean `Convolution1D`?"),
        ("ReLU", "did you mean `Relu`?"),
        ("MSELoss", "did you mean `MeanSquaredError`?"),
        ("RMSprop", "did you mean `RMSProp`?"),
        ("Embeding", "did you mean `Embedding`?"),
        ("ModuleList", "plain lists and dicts"),
        ("to_onnx", "it is in grenade.interop"),
        ("SELU", "has no attribute 'SELU'"),
        ("MaxPool3d", "has no attribute 'MaxPool3d'"),
        ("GlobalMaxPooling2D", "has no attribute 'GlobalMaxPooling2D'"),
        ("Abacus", "has no attribute 'Abacus'"),
    ],
)
def test_another_librarys_name_points_to_ours(name, advice):
    with pytest.raises(AttributeError, match=f"{re.escape(advice)}$"):
        getattr(grenade, name)


def test_the_advice_names_only_what_exists():
    assert set(_FOREIGN_NAMES) <= set(grenade.__all__)


def test_a_transformation_keeps_the_arguments_of_its_function():
    def energy(places: grenade.Array, /, *, power: int = 2): ...

    for transform in grenade.jit, grenade.vmap, grenade.grad, grenade.hessian, grenade.objective:
        assert inspect.signature(transform(energy)) == inspect.signature(energy)


def test_a_trainer_prints_its_settings():
    net = grenade.Network(999, grenade.FullyConnected(999, 2))
    trainer = grenade.Trainer(net, grenade.SignSGD(0.1), grenade.Huber(), clip_norm=2)
    trainer.step(np.ones(999), [0, 1])
    assert repr(trainer) == (
        "Trainer(<network of 2,000 parameters>, SignSGD(rate=0.1, wd=0.0), Huber(delta=1.0),"
        " clip_norm=2.0, steps=1)"
    )


if __name__ == "__main__":
    RECORD.write_text("\n".join(record()) + "\n", encoding="utf-8")
