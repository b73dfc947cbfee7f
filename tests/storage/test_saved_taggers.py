import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from labellings import chain, sticky_sequences
from numpy.testing import assert_allclose, assert_array_equal

from metricfit import GraphTagger, SequenceTagger, load, save
from metricfit.metrics import Abstain, Taxonomy
from metricfit.storage._archive import read_archive, write_archive

SAVED = Path(__file__).parent / "saved" / "v1" / "taggers"
X, Y = sticky_sequences()
NAMES = [np.array(["B-x", "I-x", "O"])[labels] for labels in Y]


@pytest.mark.parametrize(
    ("model", "examples", "y"),
    [
        (SequenceTagger(Abstain(0.3), fit_intercept=False, forbidden=[(None, "abstain")]), X, Y),
        (SequenceTagger(smoothing=np.inf), [([{"$top": str(row.argmax())} for row in x], x[1:]) for x in X], NAMES),
        (GraphTagger(Taxonomy({"B-x": "x", "I-x": "x", "O": None})), [(x, chain(len(x))) for x in X], NAMES),
    ],
)
def test_a_tagger_comes_back_whole(model, examples, y, tmp_path):
    weights = [1.0 + np.arange(len(labels)) for labels in y]
    save(model.fit(examples, y, node_weights=weights), tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.classes_, model.classes_, strict=True)
    assert loaded.predict(examples, node_weights=weights) == model.predict(examples, node_weights=weights)
    assert loaded.predict_marginals(examples) == model.predict_marginals(examples)
    assert loaded.score(examples, y) == model.score(examples, y)


def test_a_stored_tagger_does_not_spell_out_its_sentences(tmp_path):
    sentences = [["zoe", "owes", "ada"], ["max", "is", "ill"], ["left", "out", "secret"]]
    examples = [([{"word": word} for word in words], [{"to": word} for word in words[1:]]) for words in sentences]
    tags = [["B-x", "O", "B-x"], ["B-x", "O", "O"], ["O", "O", "B-x"]]
    model = SequenceTagger(C=100).fit(examples, tags, sample_weight=[1, 1, 0])
    assert model.feature_names_in_.tolist() == [f"word:{word}" for word in ("ada", "ill", "is", "max", "owes", "zoe")]
    assert model.classes_[model.coef_.argmax(axis=0)].tolist() == ["B-x", "O", "O", "B-x", "O", "B-x"]
    assert model.edge_coef_[1, 0].argmax() == 0  # of the sorted edge features, "to:ada" leads from O to B-x
    assert model.predict(examples[:2]) == tags[:2]
    save(model, tmp_path / "m")
    for stored in ((tmp_path / "m").read_bytes(), pickle.dumps(model)):
        assert stored.index(b"to:ada") < stored.index(b"to:owes")
        assert b"secret" not in stored


@pytest.mark.parametrize("name", ["sequence.model", "graph.model", "text.model", "tree.model"])
def test_files_of_the_first_format_predict_as_recorded(name):
    case, model = json.loads((SAVED / "expected.json").read_text())[name], load(SAVED / name)
    assert model.predict(*case["arguments"]) == case["predictions"]
    tagger, examples = (
        (model.tagger, model._examples(*case["arguments"])) if hasattr(model, "tagger") else (model, *case["arguments"])
    )
    assert_allclose(np.vstack(tagger.predict_proba(examples)), case["marginals"], atol=5e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record["fitted"].update(_coef=record["fitted"]["_coef"][:-1]),
        lambda record: record["fitted"].update(_temperature=2),
        lambda record: record["fitted"]["_spaces"][0].update(names=["one"]),
        lambda record: record["fitted"].update(_transitions={"banned": np.zeros((2, 2), dtype=bool)}),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(change, tmp_path):
    change(record := read_archive((SAVED / "sequence.model").read_bytes()))
    write_archive(tmp_path / "m", record)
    with pytest.raises(ValueError, match="do not fit together"):
        load(tmp_path / "m")
