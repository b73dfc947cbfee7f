"""The options of training, and their one check."""

from dataclasses import dataclass

from metricfit._checks import check_choice, check_confidence, check_count
from metricfit.games._losses import DEFAULT_SMOOTHING, check_smoothing
from metricfit.games.free_count._game import check_options, check_size
from metricfit.metrics import Metric


@dataclass(frozen=True, kw_only=True)
class Options:
    """What a front end asks of a problem. The first five are the user's, as ``MetricClassifier`` describes them."""

    smoothing: float = DEFAULT_SMOOTHING
    game: str = "fixed_count"
    batch_size: int = 25
    ordinal_form: str = "levels"
    confidence: float | None = None
    # A batch that is short of a class is played together with earlier rows, up to this many in all.
    queue: int = 0
    # Two classes have a score each, as in a network, where they would otherwise share one.
    score_per_class: bool = False
    # A game over very many rows may round their scores, which spares it a sort.
    binned: bool = False
    # The rows come with their groups, at prediction too, so the metric may compare groups.
    has_groups: bool = False

    def __post_init__(self) -> None:
        check_smoothing(self.smoothing)
        check_choice(self.ordinal_form, "ordinal_form", ("levels", "cut_points"))
        if check_choice(self.game, "game", ("fixed_count", "free_count")) == "free_count":
            check_size(check_count(self.batch_size, "batch_size"))
            check_options(smoothing=self.smoothing)
        check_confidence(self.confidence)

    def checked(self, metric: Metric, n_classes: int, weighted: bool = False) -> "Options":
        """Refuse an option that does not suit the metric or the data."""
        if not self.has_groups:
            refuse_groups(metric)
        if n_classes > 2:
            refuse_confidence(metric, self.confidence)
        if self.ordinal_form == "cut_points" and not metric.is_ordered:
            raise ValueError("ordinal_form='cut_points' needs levels: use 'absolute', 'squared', 'qwk' or an Ordinal.")
        if self.game == "free_count" and (n_classes > 2 or self.score_per_class or metric.as_confusion() is None):
            raise ValueError(
                f"game='free_count' is for two classes and a metric of their confusion matrix; {str(metric)!r} has "
                "one game only and no free-count game here, so leave out game=."
            )
        check_options(weighted=weighted and self.game == "free_count")
        return self


def refuse_groups(metric: Metric) -> None:
    if metric.needs_groups:
        raise ValueError(
            f"The metric {str(metric)!r} compares groups, which takes a threshold for each. Train on the metric "
            "without gap or worst, and wrap that model in MetricDecision, which takes sensitive_features."
        )


def refuse_confidence(metric: Metric, confidence: float | None) -> None:
    if confidence is not None and metric.constraints:
        raise ValueError(
            f"confidence is for two classes; with more classes or labels, the constraints of {str(metric)!r} are only "
            "measured. Leave confidence out, and tighten the bounds for a margin."
        )
