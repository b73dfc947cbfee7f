"""``docs/api.md`` lists the public surface. Run this file to write it again."""

import importlib
import inspect
import re
from pathlib import Path

from metricfit.metrics import Metric

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
MODULES = ["metricfit", "metricfit.metrics", "metricfit.boosting", "metricfit.torch", "metricfit.report"]
HEAD = """# API reference

Every public name, with its arguments. `help(name)` describes each argument and fitted attribute. Estimators also have
scikit-learn's usual methods, and losses those of `torch.nn.Module`. `metricfit.compat.ap_perf` mirrors that package.
Of a metric, only calling it, `scorer`, `greater_is_better` and the arguments that built it are public.
"""


def call(name, function):
    given = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in given.parameters.values() if one.name != "self"]
    return name + str(
        given.replace(parameters=[one for one in bare if one.name[0] != "_"], return_annotation=given.empty)
    )


def methods(cls):
    for name, member in inspect.getmembers_static(cls):
        function = getattr(member, "fn", member)  # one that is available only for some parameters
        if name[0] != "_" and inspect.isfunction(function) and function.__module__.startswith("metricfit"):
            yield call(name, function)


def reference():
    lines = [HEAD]
    for module in map(importlib.import_module, MODULES):
        lines.append(f"## {module.__name__}\n")
        for name in module.__all__:
            if not inspect.ismodule(thing := getattr(module, name)):
                summary = re.sub(r":\w+:|`", "", " ".join(inspect.getdoc(thing).split("\n\n")[0].split()))
                own = (
                    [one for one in methods(thing) if not one.startswith("extra_repr")]
                    if inspect.isclass(thing) and not issubclass(thing, Metric)
                    else []
                )
                lines.append(f"`{call(name, thing)}`\n\n- {summary}\n" + "".join(f"- `{one}`\n" for one in own))
    return "\n".join(lines)


def test_the_reference_is_the_public_surface():
    assert PAGE.read_text() == reference(), "Released names and arguments must stay; if these are new, run this file."


if __name__ == "__main__":
    PAGE.write_text(reference())
