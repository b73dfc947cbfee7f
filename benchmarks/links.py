"""F1 of the links of ``Matcher("f1")``, beside a matcher trained for accuracy and pairwise logistic regression.

Each method picks one of its settings by F1 on validation data. Name ``products`` or ``words`` to run only one part.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from _common import header, paired, row
from _matching_rivals import assign
from _structured import path
from threadpoolctl import threadpool_limits

from metricfit import Matcher
from metricfit.report._classifiers import logistic_regression

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import record_linkage
import word_alignment

N_SPLITS = 5
MATCHER_SETTINGS = [{"C": C, "smoothing": smoothing} for C in (0.03, 1) for smoothing in (0, 0.3)]
COLUMNS = "logistic", "Matcher()", 'Matcher("f1")', 'Matcher("f1"), untuned'


def logistic_predictors(X, y):
    """Yield a way to predict for each C and each threshold on the log-odds."""
    features = np.concatenate([x[allowed] for x, allowed in X])
    labels = [(answer[:, None] == np.arange(x.shape[1]))[allowed] for (x, allowed), answer in zip(X, y, strict=True)]

    def predict(model, threshold, X):
        log_odds = [np.where(allowed, x @ model.coef_[0] + model.intercept_[0], -np.inf) for x, allowed in X]
        return [assign(table - threshold) for table in log_odds]

    for C in (0.03, 1, 30):
        model = logistic_regression(C, solver="newton-cholesky").fit(features, np.concatenate(labels))
        yield from (partial(predict, model, threshold) for threshold in np.arange(-6, 2, 0.5))


def chosen_predictors(X, y, X_dev, y_dev, validation_f1):
    """Return each column's predictor. The untuned one sees no validation data."""
    dev = {"X_dev": X_dev, "y_dev": y_dev}
    return [
        max(logistic_predictors(X, y), key=validation_f1),
        max((Matcher(**settings).fit(X, y).predict for settings in MATCHER_SETTINGS), key=validation_f1),
        max((Matcher("f1", **settings).fit(X, y, **dev).predict for settings in MATCHER_SETTINGS), key=validation_f1),
        Matcher("f1").fit(X, y).predict,
    ]


def show(name, means, parts):
    parts = np.array(parts)
    row(name, *(f"{mean:.4f}" for mean in means))
    for ours in (2, 3):
        row(f"{COLUMNS[ours]}, less the rival", *(paired(parts[:, ours] - parts[:, rival]) for rival in (0, 1)), "", "")


def run_products():
    """Split Abt's records at random: 40% train, 20% validate and 40% test, each against all of Buy."""
    files = [path(f"linkage/abt_buy/{name}.csv.gz") for name in ("abt", "buy", "matches")]
    left, right, links = record_linkage.read_tables(*files)
    features, allowed = record_linkage.candidate_pairs(left, right)
    y = record_linkage.one_to_one(links, allowed)

    def f1(predict, rows):
        return record_linkage.judge(links, rows, predict([(features[rows], allowed[rows])])[0])[2]

    results = []
    for seed in range(N_SPLITS):
        order = np.random.default_rng(seed).permutation(len(left))
        train, validation, test = np.split(order, [len(left) * 2 // 5, len(left) * 3 // 5])
        X, X_dev = ([(features[rows], allowed[rows])] for rows in (train, validation))
        predictors = chosen_predictors(X, [y[train]], X_dev, [y[validation]], partial(f1, rows=validation))
        results.append([f1(predict, test) for predict in predictors])
    show("Abt-Buy", np.mean(results, axis=0), results)


def run_words():
    """Fit on the automatic links, choose on the development set, and score the test set, whole and in tenths."""
    files = [path(f"matching/xlwa_en_es/{name}.tsv.gz") for name in ("train", "dev", "test")]
    train, dev, test = map(word_alignment.read_sentences, files)
    X = word_alignment.pair_features(train + dev + test)
    training_pairs = np.concatenate([x.reshape(-1, x.shape[2]) for x in X[: len(train)]])
    mean, scale = training_pairs.mean(axis=0), training_pairs.std(axis=0)
    X = [((x - mean) / scale, np.ones(x.shape[:2], dtype=bool)) for x in X]
    X_train, X_dev, X_test = X[: len(train)], X[len(train) : -len(test)], X[-len(test) :]
    y, y_dev = (list(map(word_alignment.one_to_one, part)) for part in (train, dev))

    def dev_f1(predict):
        return word_alignment.link_f1(dev, predict(X_dev))

    answers = [predict(X_test) for predict in chosen_predictors(X_train, y, X_dev, y_dev, dev_f1)]
    tenths = [[word_alignment.link_f1(test[k::10], answer[k::10]) for answer in answers] for k in range(10)]
    show("XL-WA", [word_alignment.link_f1(test, answer) for answer in answers], tenths)


if __name__ == "__main__":
    header("F1 of the links", *COLUMNS)
    with threadpool_limits(1):
        for part in sys.argv[1:] or ["products", "words"]:
            {"products": run_products, "words": run_words}[part]()
