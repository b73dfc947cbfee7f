"""Made-up loans, whose drift is known."""

import numpy as np
import pandas as pd


def loans(n_rows, seed=0, rate=0.2):
    """The columns are drawn given the class, so another ``rate`` is a change of base rate and nothing else."""
    rng = np.random.default_rng(seed)
    bad = rng.random(n_rows) < rate
    X = pd.DataFrame(
        {
            "amount": np.round(np.exp(rng.normal(9 + 0.4 * bad, 0.5))),
            "debt": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(30 + 9 * bad, 7)),
            "late": rng.poisson(0.3 + bad),
            "job": np.where(rng.random(n_rows) < 0.15 + 0.4 * bad, "none yet", rng.choice(["office", "shop"], n_rows)),
            "noise": rng.normal(50, 10, n_rows),
        }
    )
    return X, bad.astype(int)


def blobs(n_rows, shares, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    return rng.normal(size=(n_rows, 4)) + 1.6 * np.eye(4)[y], y
