"""Link the products of two shops: from two tables, through candidate pairs, to links chosen for F1.

    python examples/record_linkage.py [LEFT.csv RIGHT.csv MATCHES.csv]

Each table has the columns ``id``, ``name`` and ``price``, and the matches have an id from each, as in Abt-Buy. Without
files, the tables are generated. The model learns from the links of half the left table, and predicts the rest.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from metricfit import Matcher

N_CANDIDATES = 8


def read_tables(left, right, matches):
    """Return the two tables, and the true links as pairs of row numbers."""
    tables = [pd.read_csv(path) for path in (left, right)]
    for table in tables:
        table["price"] = pd.to_numeric(table["price"].astype(str).str.replace(r"[$,]", "", regex=True), errors="coerce")
    ids = pd.read_csv(matches)
    rows = [pd.Index(table["id"]).get_indexer(ids[column]).tolist() for table, column in zip(tables, ids, strict=True)]
    return *tables, set(zip(*rows, strict=True))


def made_up_tables(n_products=500):
    """Return two shops that each sell most of the products, under names that leave out words."""
    rng = np.random.default_rng(0)
    words = np.column_stack(
        [
            rng.choice(["acme", "borealis", "cobalt", "dynamo"], n_products),
            rng.choice(["black", "white", "silver"], n_products),
            rng.choice(["kettle", "radio", "camera", "printer", "lamp"], n_products),
            [f"x{number}" for number in rng.permutation(n_products)],
        ]
    )
    prices = np.exp(rng.normal(4, 1, n_products))

    def shop():
        sold = rng.permutation(n_products)[: int(0.8 * n_products)]
        names = [" ".join(word for word in words[product] if rng.random() < 0.85) for product in sold]
        return pd.DataFrame({"id": sold, "name": names, "price": prices[sold] * rng.lognormal(0, 0.1, len(sold))})

    left, right = shop(), shop()
    partners = pd.Index(right["id"]).get_indexer(left["id"]).tolist()
    return left, right, {(row, column) for row, column in enumerate(partners) if column >= 0}


def similarity(left, right, **options):
    """Return the cosine between the TF-IDF vectors of each two texts."""
    vectors = TfidfVectorizer(**options).fit_transform(pd.concat([left, right]))
    return (vectors[: len(left)] @ vectors[len(left) :].T).toarray()


def candidate_pairs(left, right):
    """Return the features of each two records, and which pairs are worth a look. No link is used."""
    names = [table["name"].fillna("").str.lower().str.replace(r"[-/]", "", regex=True) for table in (left, right)]
    letters = similarity(*names, analyzer="char_wb", ngram_range=(3, 3))
    words = similarity(*names)
    codes = similarity(*names, token_pattern=r"\w*\d\w*")
    price_gap = np.abs(np.subtract.outer(*(np.log(table["price"].to_numpy()) for table in (left, right))))
    features = [letters, words, codes, codes > 0, np.sqrt(np.nan_to_num(price_gap)), np.isnan(price_gap)]
    features += [letters - letters.max(axis=1, keepdims=True)]
    allowed = np.zeros(letters.shape, dtype=bool)
    np.put_along_axis(allowed, np.argsort(-letters, axis=1)[:, :N_CANDIDATES], True, axis=1)
    features = np.dstack(features)
    return (features - features[allowed].mean(axis=0)) / (features[allowed].std(axis=0) + 1e-9), allowed


def one_to_one(links, allowed):
    """Return each row's column or -1. Of links that share a record, the first among the candidates is kept."""
    columns = np.full(len(allowed), -1)
    for row, column in sorted(links):
        if allowed[row, column] and columns[row] < 0 and column not in columns:
            columns[row] = column
    return columns


def judge(links, rows, predicted):
    """Return the precision, recall and F1 of the rows' links, against all their true ones, candidates or not."""
    made = {(row, column) for row, column in zip(rows.tolist(), predicted.tolist(), strict=True) if column >= 0}
    true = {link for link in links if link[0] in rows}
    right = len(made & true)
    return right / max(len(made), 1), right / len(true), 2 * right / (len(made) + len(true))


def main(paths):
    if len(paths) not in (0, 3):
        raise SystemExit(__doc__)
    left, right, links = read_tables(*paths) if paths else made_up_tables()
    features, allowed = candidate_pairs(left, right)
    print(f"{allowed.sum()} candidate pairs hold {sum(allowed[link] for link in links)} of the {len(links)} links.")
    known, new = np.array_split(np.random.default_rng(0).permutation(len(left)), 2)
    X, y = [(features[known], allowed[known])], [one_to_one(links, allowed)[known]]

    for model in (Matcher("f1"), Matcher("recall given precision >= 0.9", confidence=0.9)):
        [predicted] = model.fit(X, y).predict([(features[new], allowed[new])])
        scores = "precision {:.3f}, recall {:.3f}, F1 {:.3f}".format(*judge(links, new, predicted))
        print(f"{model.metric}: threshold {model.threshold_:.3f}, {scores}")
    for row, column in list(zip(new, predicted, strict=True))[:5]:
        print(f"{left['name'][row][:45]:>45}  {right['name'][column][:45] if column >= 0 else '-'}")


if __name__ == "__main__":
    main(sys.argv[1:])
