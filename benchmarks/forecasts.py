"""Forecasts judged in money, on rolling splits in time.

    python benchmarks/forecasts.py [linear] [auto] [fine] [trading] [speed]
                                   [zeros] [censored] [quantiles] [logarithms] [--validation] [--one-split]

Each split trains on all earlier rows and tests the next part of the later half. Every model sees the same features,
and makes its choices (penalty, leaves, rounds, offset, blend) on the same three folds in time within the training rows.
`--validation` does all this within the earlier half alone; the regressor's members and blend were chosen there.
`--one-split` trains once, on the earlier half, in about a quarter of the time.
"""

import multiprocessing
import sys
import time
from functools import cache
from itertools import pairwise

import lightgbm
import numpy as np
import pandas as pd
from _common import DATA, header, row
from sklearn.linear_model import QuantileRegressor, Ridge
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict

from metricfit import MetricRegressor
from metricfit.metrics import DecisionCost, get

IS_VALIDATION = "--validation" in sys.argv
N_SPLITS = 1 if "--one-split" in sys.argv else 2 if IS_VALIDATION else 3
INNER = TimeSeriesSplit(3)
# Neighbouring rows are alike, so standard errors come from the means of this many consecutive blocks.
N_BLOCKS = 24
PJM_COST = "50*max(outcome - action, 0) + 0.5*max(action - outcome, 0) + 0.5*(action - outcome)^2"
QUANTILE_TIME_LIMIT = 60


def read(name):
    return pd.read_csv(DATA / "decisions" / f"{name}.csv.gz")


def pjm():
    """As in Donti, Amos and Kolter: the day before's load and temperature, the temperature, and the calendar."""
    table = read("pjm_load_2008_2011")
    when, load, heat = pd.to_datetime(table["local_time"]), table["target"], table["temperature"]
    day = when.dt.normalize()
    X = pd.DataFrame({"load before": load.shift(24), "heat before": heat.shift(24), "heat": heat})
    X["last load before"] = day.map(load.groupby(day).last().shift())
    X["mean load before"] = day.map(load.groupby(day).mean().shift())
    X[["heat before^2", "heat^2"]] = X[["heat before", "heat"]] ** 2
    X["heat^3"] = heat**3
    X["sine"], X["cosine"] = (wave(2 * np.pi * when.dt.day_of_year / 365.25) for wave in (np.sin, np.cos))
    return X.assign(hour=when.dt.hour, weekday=when.dt.day_of_week)[48:], load[48:], ["hour", "weekday"]


def yaz():
    table = read("yaz")
    demand, X = table.pop("target"), table.drop(columns=["date", "year"])
    by_ingredient = demand.groupby(X["ingredient"])
    X["week before"] = by_ingredient.shift(7)
    X["mean of 4 weeks"] = by_ingredient.transform(lambda own: own.shift().rolling(28).mean())
    codes = ["weekday", "month", "ingredient"]
    X[codes] = X[codes].apply(lambda cells: pd.factorize(cells)[0])
    return X[28 * 7 :], demand[28 * 7 :], codes


def bike():
    table = read("bike_hourly")
    rentals, day = table.pop("target"), table.pop("dteday")
    table["mean of week before"] = day.map(rentals.groupby(day).mean().shift().rolling(7).mean())
    known = table["mean of week before"].notna()
    return table[known].drop(columns="yr"), rentals[known], ["season", "mnth", "hr", "weekday", "weathersit"]


def nyse():
    table = read("nyse_daily")
    lags = {
        f"{name} {lag}": table[name].shift(lag)
        for name in ("target", "log_volume", "log_volatility")
        for lag in range(1, 6)
    }
    return pd.DataFrame(lags).assign(day=pd.factorize(table["day_of_week"])[0])[5:], 100 * table["target"][5:], ["day"]


def sp500():
    table = read("sp500_weekly")
    return table.drop(columns=["Year", "target"]), table["target"], []


@cache
def data(source, one_hot):
    """Linear models get the codes one-hot. Trees and the automatic model get them both as numbers and one-hot."""
    X, y, codes = source()
    dummies = [pd.get_dummies(X[name]) for name in codes]
    X = pd.concat([X.drop(columns=codes) if one_hot else X, *dummies], axis=1).to_numpy(float)
    n_rows = len(X) // 2 if IS_VALIDATION else len(X)
    return X[:n_rows], y.to_numpy(float)[:n_rows]


def splits(n_rows):
    edges = np.linspace(n_rows // 2, n_rows, N_SPLITS + 1).astype(int)
    return [(slice(0, start), slice(start, end)) for start, end in pairwise(edges)]


def ridge(X, y, new):
    """Return held-out forecasts and new ones, at the penalty of least held-out squared error."""
    centre, scale = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    X, new = (X - centre) / scale, (new - centre) / scale
    folds = list(INNER.split(X))
    truth = np.concatenate([y[test] for _, test in folds])

    def held_out(penalty):
        return np.concatenate([Ridge(penalty * len(a)).fit(X[a], y[a]).predict(X[b]) for a, b in folds])

    tried = {penalty: held_out(penalty) for penalty in (1, 0.1, 1e-2, 1e-3, 1e-6)}
    best = min(tried, key=lambda penalty: np.mean((tried[penalty] - truth) ** 2))
    return truth, tried[best], Ridge(best * len(X)).fit(X, y).predict(new)


def trees(X, y, new, leaves=(7, 31), **objective):
    """Return held-out forecasts and new ones, at the leaves and rounds of least held-out loss."""
    folds, tried = list(INNER.split(X)), []
    for n_leaves in leaves:
        options = {"learning_rate": 0.06, "num_leaves": n_leaves, "feature_fraction": 0.8, "lambda_l2": 1}
        options |= {"num_threads": 1, "verbosity": -1, **objective}
        stop = lightgbm.early_stopping(40, verbose=False)
        result = lightgbm.cv(options, lightgbm.Dataset(X, y), 1000, folds, callbacks=[stop], return_cvbooster=True)
        tried.append((next(iter(result.values()))[-1], options, result["cvbooster"]))
    _, options, boosters = min(tried, key=lambda one: one[0])
    rounds = boosters.best_iteration
    held_out = [
        one.predict(X[test], num_iteration=rounds) for one, (_, test) in zip(boosters.boosters, folds, strict=True)
    ]
    model = lightgbm.train(options, lightgbm.Dataset(X, y), rounds)
    return np.concatenate([y[test] for _, test in folds]), np.concatenate(held_out), model.predict(new)


@cache
def forecasts(source, learn):
    X, y = data(source, one_hot=learn is ridge)
    return [learn(X[train], y[train], X[test]) for train, test in splits(len(y))]


def with_offset(cost, truth, held_out, new):
    """As in metricfit, a fold counts by the square of its number of training rows, and no order is negative."""
    weights = (1 + np.arange(len(truth)) * INNER.n_splits // len(truth)) ** 2
    offsets = np.quantile(truth - held_out, np.linspace(0.001, 0.999, 500))
    best = min(offsets, key=lambda offset: cost(truth, np.maximum(held_out + offset, 0), weights))
    return np.maximum(new + best, 0)


def by_offset(source, cost, learn):
    return np.concatenate([with_offset(cost, *forecast) for forecast in forecasts(source, learn)])


def by_quantile(source, cost, level):
    """Return the actions of LightGBM's quantile loss, as they are and with their own best offset."""
    X, y = data(source, one_hot=False)
    fits = [trees(X[a], y[a], X[b], objective="quantile", alpha=level) for a, b in splits(len(y))]
    return np.concatenate([new for *_, new in fits]), np.concatenate([with_offset(cost, *fit) for fit in fits])


def by_bins(source, cost, n_bins=24):
    """Classify the outcome into bins, and take the top of the bin that is cheapest under the probabilities."""
    X, y = data(source, one_hot=False)
    actions = []
    for train, test in splits(len(y)):
        tops = np.unique(np.quantile(y[train], np.linspace(0, 1, n_bins + 1)[1:], method="inverted_cdf"))
        bins = np.searchsorted(tops, y[train])
        table = np.array(
            [
                [cost(own, np.full(len(own), top)) for top in tops]
                for own in (y[train][bins == b] for b in range(len(tops)))
            ]
        )
        _, _, probabilities = trees(
            X[train], bins, X[test], leaves=(7,), learning_rate=0.1, objective="multiclass", num_class=len(tops)
        )
        actions.append(tops[(probabilities @ table).argmin(axis=1)])
    return np.concatenate(actions)


@cache
def by_metricfit(source, cost, model):
    X, y = data(source, one_hot=model == "linear")
    regressor = MetricRegressor(cost, model=model, cv=INNER)
    return np.concatenate([regressor.fit(X[train], y[train]).predict(X[test]) for train, test in splits(len(y))])


def blocks(source, cost, actions):
    """Return the mean cost of each block of test rows."""
    y = data(source, one_hot=False)[1][-len(actions) :]
    return np.array([cost(y[rows], actions[rows]) for rows in np.array_split(np.arange(len(y)), N_BLOCKS)])


def saving(ours, theirs):
    """Return the share of their cost that is saved, for each block."""
    return (theirs - ours) / theirs.mean()


def percent(shares):
    return f"{100 * shares.mean():+.1f}% ± {100 * shares.std(ddof=1) / np.sqrt(len(shares)):.1f}"


def mean_of_cases(savings):
    """Cases of one data set share their blocks, and the data sets are independent."""
    sums = [sum(own for source, own in savings if source is one) / len(savings) for one in (pjm, yaz, bike)]
    error = np.sqrt(sum(one.var(ddof=1) / N_BLOCKS for one in sums))
    return f"{100 * sum(one.mean() for one in sums):+.1f}% ± {100 * error:.1f}"


def convex_cases():
    yield "PJM load", pjm, DecisionCost(PJM_COST), 50 / 50.5
    for source in (yaz, bike):
        for ratio in (2, 4, 9):
            cost = DecisionCost(f"{ratio}*max(outcome - action, 0) + max(action - outcome, 0)")
            yield f"{source.__name__}, {ratio} to 1", source, cost, ratio / (ratio + 1)


def linear():
    header("case", "ridge and offset", "metricfit, linear", "saved")
    savings = []
    for name, source, cost, _ in convex_cases():
        rival, ours = (
            blocks(source, cost, one) for one in (by_offset(source, cost, ridge), by_metricfit(source, cost, "linear"))
        )
        savings.append((source, saving(ours, rival)))
        row(name, rival.mean(), ours.mean(), percent(savings[-1][1]))
    row("mean", "", "", mean_of_cases(savings))


def auto():
    rivals = ["LightGBM and offset", "quantile loss", "quantile loss and offset"]
    header("case", *rivals, "metricfit, auto", "saved on the first", "saved on the best")
    savings = []
    for name, source, cost, level in convex_cases():
        actions = by_offset(source, cost, trees), *by_quantile(source, cost, level), by_metricfit(source, cost, "auto")
        *others, ours = (blocks(source, cost, one) for one in actions)
        savings.append((source, saving(ours, others[0])))
        lead = saving(ours, min(others, key=np.mean))
        row(name, *(one.mean() for one in (*others, ours)), percent(savings[-1][1]), percent(lead))
    row("mean", "", "", "", "", mean_of_cases(savings), "")


def fine():
    """A shortfall costs as much as a surplus of two or three standard deviations of the outcome."""
    names = ["ridge and offset", "metricfit, linear", "LightGBM and offset", "classifier over bins", "metricfit, auto"]
    header("fine", *names, "linear: saved", "auto: saved on the offset", "auto: saved on the bins")
    for source, amount in ((pjm, 1), (yaz, 40), (bike, 400)):
        cost = DecisionCost(f"{amount}*(outcome > action) + max(action - outcome, 0)")
        actions = [by_offset(source, cost, ridge), by_metricfit(source, cost, "linear"), by_offset(source, cost, trees)]
        costs = [
            blocks(source, cost, one) for one in (*actions, by_bins(source, cost), by_metricfit(source, cost, "auto"))
        ]
        leads = (percent(saving(costs[ours], costs[theirs])) for ours, theirs in ((1, 0), (4, 2), (4, 3)))
        row(f"{source.__name__}, {amount}", *(one.mean() for one in costs), *leads)


def trading():
    """Each period's position pays a fee of 0.05% of its size. Holding is charged none, since it never trades."""
    header(
        "gain a period, %", "holding", "sign of a forecast", "metricfit, linear", "metricfit, auto", "auto less holding"
    )
    gain = DecisionCost("action*outcome - 0.05*abs(action)", actions=[-1, 0, 1], greater_is_better=True)
    for source in (nyse, sp500):
        signs = np.sign(np.concatenate([new for *_, new in forecasts(source, ridge)]))
        holding = blocks(source, gain, np.ones(len(signs))) + 0.05
        ours = [blocks(source, gain, by_metricfit(source, gain, model)) for model in ("linear", "auto")]
        gains = [holding, blocks(source, gain, signs), *ours, ours[1] - holding]
        row(source.__name__, *(f"{one.mean():+.3f} ± {one.std(ddof=1) / np.sqrt(N_BLOCKS):.3f}" for one in gains))


def zeros():
    """Made-up demand for five items, on offer or not. The rival knows the ten cells, and takes each one's quantile."""
    header("quantile", "each cell's own", "predict", "saved", "predict_quantiles", "saved")
    rng = np.random.default_rng(28)
    X = pd.DataFrame({"offer": rng.random(23_000) < 0.1, "item": rng.integers(5, size=23_000).astype(str)})
    sizes = rng.negative_binomial(5, 5 / (5 + np.array([1, 2, 5, 10, 40])[X["item"].astype(int)])) + 1
    X["sold"] = (rng.random(len(X)) < np.where(X["offer"], 0.65, 0.04)) * sizes
    old, new, columns = X[:3000], X[3000:].reset_index(drop=True), ["offer", "item"]
    for level in (0.5, 0.8, 0.95):
        cost, model = get(f"pinball@{level}"), MetricRegressor(f"pinball@{level}", cv=3).fit(old[columns], old["sold"])
        own = new[columns].join(old.groupby(columns)["sold"].quantile(level), on=columns)["sold"].to_numpy()
        actions = own, model.predict(new[columns]), model.predict_quantiles(new[columns], [level])[:, 0]
        parts = np.array_split(np.arange(len(new)), N_BLOCKS)
        rival, *ours = (np.array([cost(new["sold"][at], one[at]) for at in parts]) for one in actions)
        row(level, rival.mean(), *(cell for one in ours for cell in (one.mean(), percent(saving(one, rival)))))


def censored():
    """The stock is a forecast with noise, scaled so that 40% of the training rows sell out. Tests see all demand."""
    header("4 to 1", "fitted on demand", "on sales", "on sales, with censored", "recovered")
    cost = DecisionCost("4*max(outcome - action, 0) + max(action - outcome, 0)")
    for source in (yaz, bike):
        (X, y), fits = data(source, one_hot=False), []
        for train, test in splits(len(y)):
            planner = lightgbm.LGBMRegressor(objective="poisson", n_estimators=50, n_jobs=1, verbosity=-1)
            stock = cross_val_predict(planner, X[train], y[train], cv=KFold(2, shuffle=True, random_state=0))
            stock *= np.random.default_rng(0).lognormal(0, 0.2, len(stock))
            stock = min(
                (np.ceil(stock * factor) for factor in np.linspace(0.7, 1.4, 141)),
                key=lambda one: abs(np.mean(y[train] >= one) - 0.4),
            )
            sales, model = np.minimum(y[train], stock), MetricRegressor(cost, cv=INNER)
            fits.append(
                [model.fit(X[train], sales, censored=flags).predict(X[test]) for flags in (None, sales == stock)]
            )
        best = blocks(source, cost, by_metricfit(source, cost, "auto"))
        naive, ours = (blocks(source, cost, np.concatenate(one)) for one in zip(*fits, strict=True))
        share = (naive - ours).mean() / (naive - best).mean()
        shares = share + (naive - ours - share * (naive - best)) / (naive - best).mean()
        row(source.__name__, best.mean(), naive.mean(), ours.mean(), percent(shares))


def quantiles(levels=(0.1, 0.5, 0.9)):
    header("mean pinball loss", "LightGBM for each", "rows that cross", "predict_quantiles", "saved")
    for source in (pjm, yaz, bike):
        X, y = data(source, one_hot=False)
        costs, model = [get(f"pinball@{level}") for level in levels], MetricRegressor("squared", cv=INNER)
        theirs = np.array([by_quantile(source, cost, level)[0] for cost, level in zip(costs, levels, strict=True)])
        ours = np.vstack([model.fit(X[a], y[a]).predict_quantiles(X[b], levels) for a, b in splits(len(y))]).T
        rival, own = (
            np.mean([blocks(source, *pair) for pair in zip(costs, one, strict=True)], axis=0) for one in (theirs, ours)
        )
        crossing = (np.diff(theirs, axis=0) < 0).any(axis=0).mean()
        row(source.__name__, rival.mean(), f"{crossing:.1%}", own.mean(), percent(saving(own, rival)))


def logarithms():
    """The rivals are fitted to log(1 + y) by least squares. MAPE needs outcomes above 0, which yaz does not have."""
    header("case", "ridge", "metricfit, linear", "saved", "LightGBM", "metricfit, auto", "saved")
    for source, name in ((yaz, "rmsle"), (bike, "rmsle"), (bike, "mape")):
        cells = []
        for learn, model in ((ridge, "linear"), (trees, "auto")):
            actions = on_logs(source, learn), by_metricfit(source, get(name), model)
            rival, ours = (blocks(source, get(name), one) for one in actions)
            cells += [rival.mean(), ours.mean(), percent(saving(ours, rival))]
        row(f"{source.__name__}, {name}", *cells)


@cache
def on_logs(source, learn):
    X, y = data(source, one_hot=learn is ridge)
    return np.expm1(np.concatenate([learn(X[a], np.log1p(y[a]), X[b])[2] for a, b in splits(len(y))])).clip(0)


def timed_fit(model, X, y, results):
    start = time.process_time()
    model.fit(X, y)
    results.put((time.process_time() - start, mean_pinball_loss(y, model.predict(X), alpha=0.9)))


def limited_fit(model, X, y, results):
    import resource

    resource.setrlimit(resource.RLIMIT_CPU, (QUANTILE_TIME_LIMIT, QUANTILE_TIME_LIMIT))
    timed_fit(model, X, y, results)


def speed():
    """Processor seconds on one thread. metricfit's include the folds that choose its penalty."""
    header("rows, of 20 features", "QuantileRegressor: seconds", "loss", "metricfit: seconds", "loss", "ratio")
    rng = np.random.default_rng(0)
    for n_rows in (10_000, 100_000):
        X = rng.normal(size=(n_rows, 20))
        y = X @ rng.normal(size=20) + (1 + np.abs(X[:, 0])) * rng.standard_t(4, n_rows)
        results = multiprocessing.SimpleQueue()
        timed_fit(MetricRegressor("pinball@0.9", model="linear"), X, y, results)
        seconds, loss = results.get()
        rival = multiprocessing.Process(
            target=limited_fit, args=(QuantileRegressor(quantile=0.9, alpha=0), X, y, results)
        )
        rival.start()
        rival.join()
        if results.empty():
            theirs = f"over {QUANTILE_TIME_LIMIT}", "-", f"over {QUANTILE_TIME_LIMIT / seconds:.0f}"
        else:
            their_seconds, their_loss = results.get()
            theirs = f"{their_seconds:.1f}", f"{their_loss:.5f}", f"{their_seconds / seconds:.0f}"
        row(f"{n_rows:,}", *theirs[:2], f"{seconds:.2f}", f"{loss:.5f}", theirs[2])


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (linear, auto, fine, trading, speed, zeros, censored, quantiles, logarithms)
    }
    for name in [word for word in sys.argv[1:] if not word.startswith("--")] or parts:
        parts[name]()
        print(f"{time.process_time():.0f} processor seconds so far", flush=True)
