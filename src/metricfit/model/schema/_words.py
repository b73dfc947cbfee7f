"""Free text as words, in any script."""

import re
import unicodedata
from functools import cache

import pandas as pd

from metricfit.model.schema._cells import as_text, fold, sample_of

# Thai, Lao, Burmese, Khmer, Japanese and Chinese, which are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
PLAIN_WORD = re.compile(r"\w+")


@cache
def _spaced_word() -> re.Pattern[str]:
    """Python's ``\\w`` leaves out combining marks, such as the vowel signs of Hindi."""
    marks = "".join(mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark) in ("Mn", "Mc"))
    return re.compile(rf"\w[\w{marks}]*")


def words_of(text: str) -> list[str]:
    """Return the words of a text. Where a script has no spaces, each character and each pair of them is a word."""
    if text.isascii():
        return PLAIN_WORD.findall(text)
    words = _spaced_word().findall(_UNSPACED_RUN.sub(" ", text))
    for run in _UNSPACED_RUN.findall(text):
        words += [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return words


def is_free_text(cells: pd.Series) -> bool:
    """Free text has several words in a cell and takes many values, a good share of which occur only once."""
    sample = list(map(fold, sample_of(cells, 1000)))
    n_words = sum(len(word) > 1 and not re.search(r"\d", word) for text in sample for word in words_of(text))
    if len(set(sample)) <= min(50, len(sample) / 2) or n_words < 2 * len(sample):
        return False
    texts = as_text(cells)
    counts = pd.Series(texts[texts != ""]).value_counts()
    return (counts == 1).sum() > 0.1 * counts.sum()
