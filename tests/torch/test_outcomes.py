"""A DecisionCost as the metric of MetricLoss."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from metricfit.metrics import DecisionCost
from metricfit.torch import MetricLoss

PRICED = DecisionCost("4*max(outcome - action, 0) + price*max(action - outcome, 0)", bounds=(0, None))
FINE = DecisionCost("10*(outcome > action) + action", bounds=(1, None))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step(loss, scores, *rest, **named):
    value = loss(scores, *rest, **named)
    return value.detach(), torch.autograd.grad(value.sum(), scores)[0]


def train(loss, table, points, outcome, n_steps, rate, **named):
    optimiser = torch.optim.Adam([table.requires_grad_()], rate)
    for _ in range(n_steps):
        optimiser.zero_grad()
        loss(table[points], outcome, **named).backward()
        optimiser.step()
    return table.detach()


def test_pinball_is_its_formula_in_any_shape_and_reads_no_values():
    scores, outcome = torch.randn(4, 3, requires_grad=True), torch.randn(4, 3)

    def formula(scores, outcome):
        return torch.maximum(0.9 * (outcome - scores), 0.1 * (scores - outcome))

    assert_close(step(MetricLoss("pinball@0.9", reduction="none"), scores, outcome), step(formula, scores, outcome))
    assert step(MetricLoss("pinball@0.9"), scores.to("meta"), outcome.to("meta"))[1].is_meta


def test_a_convex_cost_reaches_each_price_s_quantile():
    outcome, points = 5 + torch.randn(1000), torch.arange(1000) % 2
    context, loss = {"price": 1.0 + 11 * points}, MetricLoss(PRICED)
    actions = loss.predict(train(loss, torch.full((2,), 4.0), points, outcome, 80, 0.1, context=context))
    assert_close(actions, torch.stack([outcome[::2].quantile(0.8), outcome[1::2].quantile(0.25)]), atol=0.05, rtol=0)
    expected = PRICED(outcome, actions[points], context=context)
    assert loss(actions[points], outcome, context=context).item() == pytest.approx(expected, rel=1e-5)
    assert loss.predict(torch.tensor([-3.0])) == 0
    with pytest.raises(ValueError, match="outside column"):
        loss(outcome, outcome)


def test_a_function_gives_the_gradient_of_its_formula():
    scores, outcome = torch.randn(40, dtype=torch.float64, requires_grad=True), torch.randn(40, dtype=torch.float64)
    costs = (
        DecisionCost(lambda outcome, action: np.exp(outcome - action) + action),
        DecisionCost("exp(outcome - action) + action"),
    )
    assert_close(*(step(MetricLoss(cost), scores, outcome) for cost in costs))


def test_a_fixed_fine_covers_the_upper_mode_only_where_it_is_likely_enough():
    """Covering the outcome 6 rather than 1 costs 5 more, and saves a fine of 10."""
    points = torch.arange(400) % 2
    outcome, loss = 1 + 5.0 * (torch.rand(400) < 0.25 + 0.5 * points), MetricLoss(FINE)
    table = train(loss, torch.zeros(2, 2), points, outcome, 30, 0.1)
    fresh = MetricLoss(FINE)
    fresh.load_state_dict(loss.state_dict())
    assert loss.predict(table).tolist() == fresh.predict(table).tolist() == [1, 6]
    assert loss.calibrate(table[points], 0 * outcome + 6).predict(table).tolist() == [6, 6]


def test_after_its_first_batch_the_game_needs_no_values_and_compiles():
    scores, outcome, loss = torch.randn(30, 2, requires_grad=True), 1 + torch.rand(30), MetricLoss(FINE)
    expected = step(loss.eval(), scores, outcome)
    assert step(loss, scores.to("meta"), outcome.to("meta"))[1].shape == scores.shape
    convex = MetricLoss(PRICED)
    actions = scores[:, 0].detach().requires_grad_()
    priced = step(convex, actions, outcome, context={"price": outcome})
    torch.compiler.reset()
    compiled = torch.compile(convex, fullgraph=True, backend="eager")
    assert_close(step(compiled, actions, outcome, context={"price": outcome}), priced)
    rise = (loss(scores + 0.05 * expected[1].sign(), outcome) - loss(scores - 0.05 * expected[1].sign(), outcome)) / 0.1
    assert rise.item() == pytest.approx(expected[1].abs().sum().item(), rel=0.05)


def test_calibrate_adds_the_best_offset_to_an_action():
    outcome = torch.randn(501)
    loss = MetricLoss("pinball@0.9").calibrate(torch.zeros(501), outcome)
    assert_close(loss.predict(torch.zeros(1))[0], outcome.quantile(0.9), atol=0.01, rtol=0)
