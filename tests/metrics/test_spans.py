import pytest

from metricfit.metrics import get
from metricfit.metrics._spans import count_spans, spans


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A O B-B B-B", [("A", 0, 2), ("B", 3, 4), ("B", 4, 5)]),
        ("I-A I-A B-A I-B O I-B", [("A", 0, 2), ("A", 2, 3), ("B", 3, 4), ("B", 5, 6)]),
        ("S-A B-A I-A E-A E-A", [("A", 0, 1), ("A", 1, 4), ("A", 4, 5)]),
        ("B I abstain B-x-y", [("", 0, 2), ("x-y", 3, 4)]),
    ],
)
def test_spans_follow_the_rules_of_the_shared_tasks(tags, expected):
    assert list(spans(tags.split())) == expected


def test_a_span_is_right_only_with_both_ends_and_its_kind():
    total, kinds = count_spans([["B-A", "I-A", "B-B"], ["I-B", "O"]], [["B-A", "B-A", "B-B"], ["B-C", "O"]])
    assert (total.precision, total.recall, total.f1) == (1 / 4, 1 / 3, 2 / 7)
    assert kinds == {"A": (0, 2, 1), "B": (1, 1, 2), "C": (0, 1, 0)}


def test_span_metrics_are_those_of_the_counts_and_a_weight_repeats_a_sequence():
    y, predicted = [["B-A", "I-A", "B-B"], ["O", "B-A"]], [["B-A", "B-A", "B-B"], ["B-A", "B-A"]]
    values = [get(f"span_{name}")(y, predicted) for name in ("precision", "recall", "f1", "F2")]
    assert values == pytest.approx([2 / 5, 2 / 3, 4 / 8, 10 / 17])
    assert get("span_f1")(y, predicted, [1, 2]) == get("span_f1")([*y, y[1]], [*predicted, predicted[1]])
    assert get("span_f1")(["O", "O"], ["O", "O"]) == 0
    with pytest.raises(ValueError, match="not 'NOUN'"):
        get("span_f1")([["NOUN"]], [["O"]])
