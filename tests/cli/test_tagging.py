import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from labellings import as_columns, as_conllu, sentences, sticky_sequences

from metricfit import SequenceTagger, load, save
from metricfit.cli import main

TRAIN, TEST = sentences(30), sentences(5, seed=1)


def cli(command, code=0, **options):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def column(text, number):
    return [token[number] for sentence in text for token in sentence]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.txt.gz").write_bytes(gzip.compress(as_columns(TRAIN).encode()))
    for name, text in (("test.txt", as_columns(TEST)), ("train.ud", as_conllu(TRAIN)), ("test.ud", as_conllu(TEST))):
        Path(name).write_text(text, encoding="utf-8")


def test_columns_are_detected_fitted_and_tagged():
    fitted = cli("fit train.txt.gz -o m")
    assert "column 3 from column 1 and column 2" in fitted.stderr
    assert "BIO scheme" in fitted.stderr
    assert f"{len(column(TRAIN, 0))} held-out tokens, 5 folds" in fitted.stdout
    unlabelled = as_columns([[token[:2] for token in sentence] for sentence in TEST])
    table = pd.read_csv(io.StringIO(cli("predict m -", input=unlabelled).stdout))
    assert (table["word"].tolist(), table["prediction"].tolist()) == (column(TEST, 0), column(TEST, 2))
    cli("predict m - -o out.conll", input=unlabelled)
    assert Path("out.conll").read_text(encoding="utf-8") == as_columns(TEST)
    assert load("m").predict([[("the", "DET"), ("dog", "NOUN")]]) == [["B-NP", "I-NP"]]


def test_evaluate_gives_span_f1_and_counts_tags_that_training_did_not_see():
    cli("fit - --format conll -o m --drop 2", input=as_columns(TRAIN))
    Path("new.txt").write_text(as_columns(TEST).replace("B-VP", "B-LST", 1), encoding="utf-8")
    result = cli("evaluate m new.txt --json")
    record, n_tokens = json.loads(result.stdout), len(column(TEST, 0))
    assert (record["value"], record["span_f1"]) == pytest.approx((1 - 1 / n_tokens, 14 / 15))
    assert (record["n_samples"], record["unseen_tags"]) == (n_tokens, {"B-LST": 1})
    assert "1 token(s) have a tag that training did not see" in result.stderr
    headings, _, figures, *_ = cli("evaluate m new.txt").stdout.splitlines()
    assert (headings.split()[-1], figures.split()[-1]) == ("span_f1", "0.9333")


def test_copies_of_a_sentence_are_held_out_together():
    rng = np.random.default_rng(0)
    text = [[(f"w{rng.integers(10**6)}", rng.choice(["A", "B"])) for _ in range(4)] for _ in range(25)]
    Path("copies.conll").write_text("".join("".join(f"{w} {tag}\n" for w, tag in one) + "\n" for one in text * 4))
    _, accuracy, low, _, high = cli("fit copies.conll -o m").stdout.splitlines()[2].split()
    assert float(low) < float(accuracy) < float(high) < 0.75
    assert json.loads(cli("evaluate m copies.conll --json").stdout)["value"] == 1


@pytest.mark.parametrize("model", ["sequence", "tree"])
def test_conllu_is_tagged_from_its_words_alone(model):
    assert "UPOS from FORM." in cli(f"fit train.ud --model {model} -o m").stderr
    blank = as_conllu([[(word, "_", tag, head) for word, _, tag, head in sentence] for sentence in TEST])
    cli("predict m - -o out.conllu", input=blank)
    assert Path("out.conllu").read_text(encoding="utf-8") == as_conllu(TEST)
    record = json.loads(cli("evaluate m test.ud --json").stdout)
    assert (record["value"], record["span_f1"]) == (1, None)
    assert "only '_' in UPOS" in cli("evaluate m -", code=2, input=blank).stderr


def test_a_metric_of_spans_and_its_constraints_reach_the_tagger():
    options = ["--metric", "span_precision given span_recall >= 0.8", "--confidence", "0.8"]
    fitted = CliRunner().invoke(main, ["fit", "train.txt.gz", "-o", "m", *options], catch_exceptions=False)
    assert "span_recall >= 0.8" in fitted.stdout
    assert load("m").tagger.confidence == 0.8
    record = json.loads(cli("evaluate m - --json", input=as_columns(TEST).replace("B-VP", "O", 1)).stdout)
    assert record["value"] == pytest.approx(record["span_precision"])
    assert record["value"] < 1
    assert record["constraints"][0]["value"] == pytest.approx(record["span_recall"])


def test_a_constraint_on_tokens_counts_every_tag_but_the_outside_one():
    options = ["--metric", "precision given recall >= 0.8"]
    assert CliRunner().invoke(main, ["fit", "train.txt.gz", "-o", "m", *options]).exit_code == 0
    record = json.loads(cli("evaluate m - --json", input=as_columns(TEST).replace("B-VP", "B-NP", 1)).stdout)
    n_inside = sum(tag != "O" for tag in column(TEST, 2))
    assert record["constraints"][0]["value"] == pytest.approx(1 - 1 / n_inside)


def test_a_cost_file_sets_the_token_cost():
    tags = sorted({*column(TRAIN, 1), "X"})
    pd.DataFrame(7 * (1 - np.eye(len(tags))), tags, tags).to_csv("costs.csv")
    assert "column 2 from column 1." in cli("fit train.txt.gz --target 2 --costs costs.csv -o m").stderr
    record = json.loads(cli("evaluate m - --json", input=as_columns(TEST).replace("PUNCT", "X")).stdout)
    assert (record["metric"], record["value"]) == ("mean cost", pytest.approx(7 * 5 / len(column(TEST, 0))))


def test_levels_are_read_as_numbers_and_a_column_of_ids_is_no_input():
    Path("levels.conll").write_text("1 a 1\n2 b 2\n3 c 10\n\n" * 4)
    assert "column 3 from column 2." in cli("fit levels.conll --metric absolute -C 10 -o m").stderr
    assert json.loads(cli("evaluate m - --json", input="1 a 1\n2 b 5\n3 c 10\n").stdout)["value"] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.txt.gz -o x --metric roc_auc", "a cost for each node"),
        ("fit train.txt.gz -o x --metric absolute", "line 1: the tag 'B-NP' is not a number"),
        ("fit train.txt.gz -o x --model tree", "not CoNLL-U"),
        ("fit train.txt.gz -o x --target 4", "numbered from 1 to 3"),
        ("fit train.txt.gz -o x --target 1", "No column of words"),
        ("fit train.txt.gz -o x --positive O", "--positive does not apply"),
        ("fit train.txt.gz -o train.txt.gz", "would overwrite"),
        ("fit train.ud -o x --target pos", "Did you mean"),
        ("fit train.ud -o x --format conllu --model linear", "does not read"),
        ("predict m test.ud", "is CoNLL-U"),
        ("predict m words.txt", "has only 1"),
        ("predict python.model test.txt", "metricfit.load"),
    ],
)
def test_refusals_name_the_cause(command, message):
    if command.startswith("predict"):
        cli("fit test.txt -o m")
        Path("words.txt").write_text("the\ncat\n")
        save(SequenceTagger().fit(*sticky_sequences()), "python.model")
    assert message in cli(command, code=2).stderr
    assert not Path("x").exists()


def test_a_span_metric_is_cross_validated():
    heading, _, ours, *_ = cli("fit train.txt.gz --metric span_f1 -o m").stdout.splitlines()
    assert "span_f1" in heading
    assert float(ours.split()[1]) > 0.9
