"""What was pickled or saved with any release opens whole. saved/freeze.py made the files and recorded what they did."""

import io
import json
import pickle
import zipfile
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from pickle_support import (
    LOSSES,
    answers,
    assert_same,
    boost,
    call,
    decisions,
    decode,
    fit_again,
    goes_on_learning,
    load,
    pickled,
    plain,
    predicted_columns,
    read,
    retuned,
    run,
    through_a_file,
    unpickle,
    value_and_gradients,
    write_files,
)
from sklearn.base import clone
from support import private_files

from metricfit import MetricClassifier, save
from metricfit.metrics import get
from metricfit.storage.migrations._versions import FORMAT_VERSION
from metricfit.torch import MetricLoss

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("ignore:(?s).*(loading a serialized model|older version of XGBoost):UserWarning"),
]
RELEASES = sorted((Path(__file__).parent / "saved").glob("v*/pickles"))


@cache
def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@cache
def recorded(folder, name):
    return json.loads(members(folder / "expected.zip")[name], object_hook=decode)


class Case(dict):
    def __init__(self, folder, name):
        super().__init__(recorded(folder, "cases.json")[name])
        self.folder, self.name, self.suffix = folder, name, Path(self["file"]).suffix
        self.release = folder.parent.name

    @property
    def inputs(self):
        return recorded(self.folder, "inputs.json").get(self["inputs"])

    @property
    def tol(self):
        """Graphs and matchings are solved to a gap, so their answers may move with the solver."""
        return 5e-3 if any(word in self.name for word in ("sequence", "chain", "graph", "tagger", "match")) else 1e-6

    def data(self, name):
        return members(self.folder / "pickles.zip")[name]

    def open(self):
        return unpickle(self.data(self["file"]), self.suffix)

    def load(self, folder):
        """Return the model in the file that the release wrote, which is left in the folder as a.model."""
        (folder / "a.model").write_bytes(self.data(f"{self.name}.model"))
        return load(folder / "a.model", self["functions"])

    def twice(self):
        """Return the object as it opens, and as it opens once this version has pickled it again."""
        data = pickled(self.open(), self.suffix)
        assert not private_files(data)
        return self.open(), unpickle(data, self.suffix)

    def check_answers(self, thing):
        assert_same(answers(thing, self["answers"], self.inputs), self["answers"], self.tol)

    def check_attributes(self, thing):
        assert_same({path: plain(read(thing, path)) for path in self["attributes"]}, self["attributes"])


def check_still_has(model, attributes):
    """A later version may add parameters and attributes, but keeps those that the release had."""
    found = {name: value for name, value in plain(model).items() if name in attributes}
    if any(mark in str(found.get("metric")) for mark in ("`", "CostMatrix(DataFrame(")):
        # A cost file's columns and actions are now in the metric, which was their mean table. The answers test them.
        found["metric"] = attributes["metric"]
    assert_same(found, attributes)


def cases(*kinds, where=None):
    found = [Case(folder, name) for folder in RELEASES for name in recorded(folder, "cases.json")]
    found = [case for case in found if case.name.split("/")[0] in kinds and (where is None or case.get(where))]
    assert found
    return pytest.mark.parametrize("case", found, ids=lambda case: f"{case.release}/{case.name}")


def test_every_format_has_stored_examples():
    assert [folder.parent.name for folder in RELEASES] == [f"v{number + 1}" for number in range(FORMAT_VERSION)]


@cases("models")
def test_a_model_answers_as_it_did(case):
    for model in case.twice():
        check_still_has(model, case["attributes"])
        case.check_answers(model)
    assert repr(model)


@cases("models", where="loaded")
def test_a_model_file_answers_as_it_did(case, tmp_path):
    check_still_has(model := case.load(tmp_path), case["loaded"])
    case.check_answers(model)


def assert_nearly_the_same_decisions(found, recorded, options):
    """A later version may keep a summary of the held-out rows, and may prove its bounds in another way."""
    least = 0.9 if "confidence" in str(options) else 0.95
    if "worst(" in str(options):  # many thresholds of the other groups do equally well
        least = 0.85
    assert np.mean(np.array(found, object) == np.array(recorded, object)) >= least


@cases("models", where="retunings")
def test_a_model_is_retuned_as_it_was(case, tmp_path):
    for model in (case.open(), case.load(tmp_path)):
        for then in case["retunings"]:
            now = retuned(model, then["options"], case.inputs)
            assert_nearly_the_same_decisions(now["predict"], then["predict"], then["options"])
            assert_same(now["predict_proba"], then["predict_proba"], 0.005)
            # The score is now that of bins, which do not keep their rows' own costs.
            assert_same(now["score"], np.nan if "costs" in case.inputs["values"] else then["score"], 0.02)


@cases("models", where="command")
def test_the_command_line_predicts_and_retunes_as_it_did(case, tmp_path):
    command = case["command"]
    write_files(tmp_path, command["files"] | {"a.model": case.data(f"{case.name}.model")})
    assert_same(predicted_columns(tmp_path, "a.model", command["data"]), command["columns"], max(case.tol, 1e-4))
    for number, then in enumerate(command.get("retunings", ())):
        run(tmp_path, f"retune a.model {then['flags']} -o {number}.model")
        now = predicted_columns(tmp_path, f"{number}.model", command["data"])
        assert_nearly_the_same_decisions(now["prediction"], then["columns"]["prediction"], then["flags"])


def test_a_pickle_of_a_command_line_model_can_be_saved_and_retuned(tmp_path):
    case = Case(RELEASES[1], "models/command-plain")
    command, then = case["command"], case["command"]["retunings"][0]
    write_files(tmp_path, command["files"])
    save(model := case.open(), tmp_path / "a.model")
    run(tmp_path, f"retune a.model {then['flags']} -o b.model")
    now = predicted_columns(tmp_path, "b.model", command["data"])
    assert_nearly_the_same_decisions(now["prediction"], then["columns"]["prediction"], then["flags"])

    X, y = (case.inputs["values"][key] for key in ("X", "y"))
    refitted = through_a_file(model.fit(X, y[::-1]), tmp_path / "a.model", {})
    assert refitted.predict(X).tolist() == model.predict(X).tolist() != case.open().predict(X).tolist()


def test_a_released_estimator_keeps_what_its_user_added():
    state = {"metric": "f1", "C": 2.0, "owner": "lending", "_cache": [1], "_sklearn_version": "1.6.0"}
    (model := object.__new__(MetricClassifier)).__setstate__(state)
    assert (model.C, model.cv, model.owner, model._cache) == (2.0, "auto", "lending", [1])


@cases("models", where="fits")
def test_a_model_can_be_cloned_and_fitted_again(case):
    twin = clone(model := case.open())
    parameters = {name: value for name, value in case["attributes"].items() if not name.endswith("_")}
    if "grid" not in case.name:  # what is recorded of a grid search is its best model
        check_still_has(twin, parameters)
    predicted = fit_again(model, case.inputs)
    assert len(predicted) == len(case["answers"]["predict"])
    if "stream" in case.name:  # fit forgets what partial_fit has learnt
        assert predicted == fit_again(twin, case.inputs)


@cases("models", where="saves")
def test_a_model_can_be_saved_to_a_model_file(case, tmp_path):
    case.check_answers(through_a_file(case.open(), tmp_path / "a.model", case["functions"]))


@pytest.mark.filterwarnings("ignore:The constraints cannot all be met with confidence")  # eight rows prove nothing
@cases("models", where="continued")
def test_partial_fit_goes_on_from_where_the_model_was(case):
    model = case.open()
    assert goes_on_learning(model, case.inputs)
    predicted = plain(call(model, "predict", case.inputs))
    assert np.mean([now == then for now, then in zip(predicted, case["continued"], strict=True)]) >= 0.75


@cases("unfitted")
def test_an_unfitted_model_keeps_its_parameters_and_fits(case):
    for model in case.twice():
        check_still_has(model, case["attributes"])
    assert fit_again(clone(model), case.inputs) == fit_again(model, case.inputs)


@cases("metrics", "values", "comparisons")
def test_a_metric_or_a_result_holds_what_it_did(case):
    for thing in case.twice():
        case.check_attributes(thing)
        case.check_answers(thing)


@cases("metrics")
def test_a_metric_equals_its_copy(case):
    metric, copy = case.twice()
    assert get(metric) == copy
    assert hash(metric) == hash(copy)


@cases("comparisons")
def test_a_comparison_writes_its_page(case, tmp_path):
    case.open().save_html(tmp_path / "a.html")
    assert "<table" in (tmp_path / "a.html").read_text(encoding="utf-8")


@cases("scorers")
def test_a_scorer_scores_as_it_did(case):
    for scorer, model in case.twice():
        values = case.inputs["values"]
        given = {name: values[name] for name in case.get("given", ())}
        assert scorer(model, values["X"], values["y"], **given) == pytest.approx(case["score"])
        assert repr(scorer)


@cases("objectives")
def test_an_objective_decides_as_it_did_and_boosts_again(case):
    for objective in case.twice():
        case.check_answers(objective)
    scores = boost(objective, case["backend"], case.inputs)
    assert np.ptp(scores) > 0
    context = {key: value for key, value in case.inputs["values"].items() if key == "context"}
    assert len(objective.predict(scores, **context)) == len(scores)


@cases("names")
def test_a_pickled_function_or_class_is_the_public_one(case):
    for name, found in pickle.loads(case.data(case["file"])).items():
        assert found is getattr(import_module(case["module"]), name)


def assert_same_loss(found, case, key):
    """Since the first release, macro averages of single labels train on a softmax, so their loss has another value."""
    if (case.release, case.name) != ("v1", "losses/macro"):
        assert_same(found, case[key], max(case.tol, 1e-4))


@cases("losses")
def test_a_loss_computes_as_it_did(case):
    for loss in case.twice():
        assert loss.training
        assert repr(loss)
        case.check_attributes(loss)
        assert_same(plain(dict(loss.state_dict())), case["state"])
        assert_same(decisions(loss.eval(), case.inputs), case["decisions"], case.tol)
        assert_same_loss(value_and_gradients(loss, case.inputs), case, "evaluated")


@cases("losses")
def test_a_loss_takes_its_next_training_step(case):
    step = value_and_gradients(case.open(), case.inputs)
    # A batch with few positive rows is played together with the queue, so this value shows whether that survived.
    assert_same_loss(step["value"], case, "trained")
    assert np.isfinite(step["gradient"]).all()
    assert np.any(step["gradient"])


@cases("losses")
def test_a_state_dict_loads_into_a_new_loss(case):
    build = LOSSES[case.name.removeprefix("losses/")][1]
    saved = torch.load(io.BytesIO(case.data(f"{case.name}.state.pt")), weights_only=True)
    loss = as_released = build()
    if isinstance(loss, MetricLoss) and case.release == "v1":  # its default game was another
        as_released = build(**{"game": "fixed_count"} | build.keywords)
    for one in (loss, as_released):
        one.load_state_dict(saved, strict=True)
        assert_same(plain(dict(one.state_dict())), case["state"])
    assert_same_loss(value_and_gradients(as_released.eval(), case.inputs), case, "evaluated")
    value_and_gradients(loss.eval(), case.inputs)
    assert_same(decisions(loss, case.inputs), case["decisions"], case.tol)
