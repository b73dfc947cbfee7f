"""A round of the tangent game: its loss and its decisions at one state, which make it a plain sum over rows.

Scores are (n_samples, n_classes, ...). If the metric is a mean over the samples, such as each image's Dice, each sample
is played at the prices of its ``own`` margins, shaped (4, n_samples, n_classes), and scores have three axes.
"""

from functools import cached_property
from typing import Any

from array_api_compat import array_namespace

from metricfit.games.tangent._game import TangentGame, TangentState, cells_of, padded, shares_of
from metricfit.games.tangent._losses import class_risks, softmax_loss, two_class_loss
from metricfit.games.tangent._operations import Played, by_class, softmax

# A sample's own counts are mixed with this share of the running ones, which gives an empty mask finite prices.
_SHRINKAGE = 0.1
# A sample's stakes stay within this factor of the running ones.
_MOST_FACTOR = 100.0


class Round:
    """It keeps what it has worked out, so that it plays the same after the state's arrays are overwritten."""

    tangent: Any

    def __init__(self, game: TangentGame, state: TangentState) -> None:
        self.game = game
        self.state = state

    @cached_property
    def prices(self) -> Any:
        """Three rows: the price of each class's miss and of its false alarm, and their sum."""
        return self.game.constrained(self.state, self.tangent)

    @cached_property
    def _shares(self) -> Any:
        return shares_of(self.state.class_counts)[:, None]

    def _beside_running(self, own: Any) -> Any:
        """Return the running counts and then each sample's, as shares, along the second axis."""
        xp = array_namespace(own)
        shares = cells_of(own) / xp.max(own[3], axis=1, keepdims=True).clip(min=1e-30)
        return xp.concat([self._shares, (shares + _SHRINKAGE * self._shares) / (1 + _SHRINKAGE)], axis=1)


class LabelRound(Round):
    """Each cell has its own score, and is called if that is above 0."""

    def __init__(self, game: TangentGame, state: TangentState) -> None:
        super().__init__(game, state)
        self.tangent = game.tangent(padded(state.class_counts))

    def play(self, scores: Any, truth: Any, own: Any = None) -> Played:
        if own is None:
            break_even = by_class(self.game.break_even(self.prices), scores)
            return two_class_loss(scores, truth, break_even, self.game.temperature)
        tangents = self.game.tangent(self._beside_running(own))
        played = two_class_loss(scores, truth, self.game.break_even(tangents)[1:, :, None], self.game.temperature)
        factors = _against_running(tangents[2])
        return Played(factors * played.losses, factors * played.gradient)


class ClassRound(Round):
    """Each row has one class. The loss is log loss, with each class weighted by its stakes.

    The decision undoes those weights, and takes the cheapest class at the tangent's prices.
    """

    def __init__(self, game: TangentGame, state: TangentState) -> None:
        super().__init__(game, state)
        self.tangent, stakes, ap = game.beside_typical(padded(state.class_counts))
        self.weights = game.weights_of(stakes, ap)

    def risks(self, scores: Any) -> Any:
        probabilities = softmax(scores - by_class(array_namespace(scores).log(self.weights), scores))
        return class_risks(probabilities, self.prices[2], self.prices[1])

    def calls(self, scores: Any) -> Any:
        """Return 1 at each row's cheapest class. Classes that tie share it, as all do before a booster's first tree."""
        xp, risks = array_namespace(scores), self.risks(scores)
        best = xp.astype(risks == xp.min(risks, axis=1, keepdims=True), scores.dtype)
        return best / xp.sum(best, axis=1, keepdims=True)

    def play(self, scores: Any, truth: Any, own: Any = None) -> Played:
        weights = by_class(self.weights, scores)
        if own is not None:
            stakes = self.game.beside_typical(self._beside_running(own))[1]
            weights = weights * _against_running(stakes) ** (1 - self.game.temperature)
        return softmax_loss(scores, truth * weights)


def _against_running(stakes: Any) -> Any:
    """Return each sample's stakes as a multiple of the running ones, which come first, shaped to fit the scores."""
    stakes = abs(stakes) + 1e-30
    return (stakes[1:] / stakes[:1]).clip(1 / _MOST_FACTOR, _MOST_FACTOR)[:, :, None]
