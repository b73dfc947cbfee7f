"""The public surface: what it holds, and that its docstrings describe all of it.

``public_api.txt`` lists the names and arguments. Run this file to write it again.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest

from metricfit.metrics import Metric

LISTING = Path(__file__).with_name("public_api.txt")
REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
MODULES = [
    "metricfit",
    "metricfit.metrics",
    "metricfit.boosting",
    "metricfit.torch",
    "metricfit.jax",
    "metricfit.report",
    "metricfit.compat.ap_perf",
]


def methods(cls):
    """Yield the public methods that this package gives a class. A metric has only its call."""
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fn", member)  # one that is available only for some parameters
        is_ours = inspect.isfunction(function) and function.__module__.startswith("metricfit")
        is_public = name == "__call__" or not (name.startswith("_") or name == "extra_repr" or issubclass(cls, Metric))
        if is_ours and is_public:
            yield name, function


def surface():
    """Yield every public class, method and function, with its full name."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            if not inspect.ismodule(thing):
                yield f"{module.__name__}.{name}", thing
            if inspect.isclass(thing):
                yield from ((f"{module.__name__}.{name}.{method}", function) for method, function in methods(thing))


SURFACE = dict(surface())


def arguments(thing):
    """Return the public parameters. A class that has no ``__init__`` of ours has none."""
    parameters = inspect.signature(thing).parameters.values()
    return [one.replace(annotation=one.empty) for one in parameters if one.name != "self" and one.name[0] != "_"]


def listing():
    return "".join(f"{name}{inspect.Signature(arguments(thing))}\n" for name, thing in SURFACE.items())


def sections(thing):
    """Return the text under each heading of a numpydoc docstring."""
    _, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(thing.__doc__ or ""))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def described(section):
    """Return the names in a section's entries, such as ``X_dev, y_dev : list``."""
    entries = re.findall(r"(?m)^\S.*", section)
    return {name.strip(" *") for entry in entries for name in entry.partition(" : ")[0].split(",")}


def faults(thing):
    """Return what a docstring lacks."""
    found = sections(thing)
    needed = []
    if inspect.isclass(thing):
        needed = ["Examples", "References"]
    elif inspect.signature(thing).return_annotation not in (None, "None"):
        needed = ["Returns"]
    lacking = [f"no {heading}" for heading in needed if not found.get(heading, "").strip()]

    is_record = dataclasses.is_dataclass(thing) and "Parameters" not in found
    names = described(found.get("Attributes" if is_record else "Parameters", ""))
    taken = {one.name for one in arguments(thing)}
    lacking += [f"{name} is not described" for name in sorted(taken - names)]
    return lacking + [f"{name} is described, but is no argument" for name in sorted(names - taken)]


def test_the_public_surface_is_the_listed_one():
    assert LISTING.read_text() == listing(), "Released names and arguments must stay; if these are new, run this file."


@pytest.mark.parametrize("name", SURFACE)
def test_a_docstring_describes_its_arguments_and_result_and_a_class_has_an_example_and_references(name):
    assert faults(SURFACE[name]) == []


def test_the_reference_has_every_public_name():
    lists = re.findall(r"(?s)module:: (\S+).*?\n\n(.*?)```", REFERENCE.read_text())
    shown = {f"{module}.{name}" for module, names in lists for name in names.split()}
    assert shown == {name for name in SURFACE if name.rpartition(".")[0] in MODULES}


if __name__ == "__main__":
    LISTING.write_text(listing())
