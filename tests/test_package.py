import doctest
import inspect
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import ROOT, binary_data

import metricfit
from metricfit.boosting import BoostedMetricClassifier


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_public_names_are_the_released_ones():
    assert metricfit.__all__ == [
        "AutoMetricClassifier",
        "Equilibrium",
        "FairClassifier",
        "GraphTagger",
        "Matcher",
        "MetricClassifier",
        "MetricClassifierCV",
        "MetricDecision",
        "MetricRegressor",
        "SequenceTagger",
        "export",
        "load",
        "metrics",
        "save",
        "solve",
        "solve_graph",
        "solve_matching",
    ]
    assert all(getattr(metricfit, name) for name in metricfit.__all__)
    with pytest.raises(AttributeError, match="no attribute 'fit'"):
        _ = metricfit.fit


def test_help_imports_nothing_heavy():
    script = (
        "import sys, metricfit.cli; metricfit.cli.main(['fit', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    assert not {"numpy", "numba", "pandas", "sklearn", "rich"} & set(python("-c", script).split())


def test_the_demo_runs_from_a_wheel_with_nowhere_to_cache_kernels(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    # A file where each cache folder would go blocks it even for root, whom permissions do not stop.
    for package in site.glob("metricfit/**/__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    blocked = {name: str(tmp_path / "home") for name in ("HOME", "XDG_CACHE_HOME")}
    environment = os.environ | blocked | {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": ""}
    script = "import metricfit.cli; print(metricfit.__file__); metricfit.cli.main(['demo'])"
    output = python("-c", script, cwd=tmp_path, env=environment)
    assert output.startswith(str(site))
    assert "logistic regression, best threshold" in output
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: metricfit.MetricClassifier("recall").fit(X, y),
        lambda X, y: metricfit.MetricClassifier("f1", C=1e4, tol=1e-12, max_iter=1).fit(X, y),
        lambda X, y: metricfit.MetricClassifierCV(["recall", "f1"], Cs=[1], cv=2).fit(X, np.column_stack([y, y])),
        lambda X, y: metricfit.FairClassifier(max_iter=1).fit(X, y, sensitive_features=X[:, 0] > 0),
        lambda X, y: metricfit.SequenceTagger(max_iter=1).fit([X], [y]),
    ],
)
def test_a_warning_points_at_the_users_call(fit):
    with pytest.warns(UserWarning, match="nothing to learn|duality gap") as caught:
        fit(*binary_data())
    assert {warning.filename for warning in caught} == {__file__}


def test_estimators_agree_on_their_arguments():
    names = ["FairClassifier", "GraphTagger", "Matcher", "MetricClassifier", "MetricClassifierCV", "SequenceTagger"]
    for cls in (BoostedMetricClassifier, *(getattr(metricfit, name) for name in names)):
        for method in (cls.fit, cls.score):
            assert list(inspect.signature(method).parameters)[1:4] == ["X", "y", "sample_weight"]
        kinds = [parameter.kind for parameter in inspect.signature(cls).parameters.values()]
        assert set(kinds[1:]) == {inspect.Parameter.KEYWORD_ONLY}


MANY = np.arange(100_000)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: metricfit.MetricClassifier().fit(MANY[:, None], MANY),
        lambda: metricfit.MetricClassifierCV("macro_f1").fit(MANY[:, None], MANY),
        lambda: BoostedMetricClassifier().fit(MANY[:, None], MANY),
        lambda: metricfit.MetricClassifier(metricfit.metrics.Ordinal(MANY)).fit(*binary_data()),
        lambda: metricfit.solve("absolute", MANY[None]),
        lambda: metricfit.solve(metricfit.metrics.Abstain(0.2), MANY[None]),
        lambda: metricfit.solve(metricfit.metrics.Taxonomy(dict.fromkeys(MANY, -1)), MANY[None]),
    ],
)
def test_too_many_classes_are_refused_before_their_table_is_made(attempt):
    with pytest.raises(ValueError, match="at most 5,000"):
        attempt()


def test_a_taxonomy_has_a_limit_of_depth():
    assert metricfit.metrics.Taxonomy({node: node + 1 for node in range(99)})([0], [99]) == 99
    with pytest.raises(ValueError, match="100 levels deep"):
        metricfit.metrics.Taxonomy({node: node + 1 for node in range(100)})


@pytest.mark.parametrize("name", [name for name in metricfit.__all__ if name[0].isupper()])
def test_the_examples_of_a_class_run(name):
    """pytest finds a class's examples in the module that it names as its own, and this one loads them only on use."""
    cls, runner = getattr(metricfit, name), doctest.DocTestRunner()
    assert cls.__module__ == "metricfit"
    names = vars(sys.modules[cls.fit.__module__]) if hasattr(cls, "fit") else {}
    for examples in doctest.DocTestFinder().find(cls, module=False, globs=names | {name: cls}):
        assert runner.run(examples).failed == 0
