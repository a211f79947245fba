"""Every public name and signature is recorded, so that no break slips in unseen.

After a change that is meant, `python -m tests.test_public_api` writes the record again.
"""

import functools
import importlib
import inspect
import pkgutil
from pathlib import Path

import grenade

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
    for name, value in public_objects():
        if not value.__doc__ or value.__doc__.startswith(f"{name.rpartition('.')[2]}("):
            missing.append(name)  # the second is what a dataclass writes for itself
        for key, member in members(value).items() if inspect.isclass(value) else ():
            is_code = is_method(member) or isinstance(member, property | functools.cached_property)
            if is_code and key not in PROTOCOLS and not inspect.getdoc(getattr(value, key)):
                missing.append(f"{name}.{key}")
    assert not missing


if __name__ == "__main__":
    RECORD.write_text("\n".join(record()) + "\n", encoding="utf-8")
