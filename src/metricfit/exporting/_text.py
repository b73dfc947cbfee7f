"""Text inside the file, folded as the schema folds it.

ONNX can change the case of text only by a locale, which a server may lack. So a text is split into characters, and
each adds its folded form to a 64-bit hash, which is then looked up. Whole numbers wrap round, as in numpy.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from metricfit.exporting._tensor import Traced, cumsum, descending, looked_up, node, take
from metricfit.model.schema._cells import MISSING
from metricfit.model.schema._columns import TextColumn
from metricfit.model.schema._words import _UNSPACED

_BASE = 0x9E3779B97F4A7C15
# It starts every text, since the tokenizer gives no column at all where it finds no token.
_MARK = "\x01"


def _folded(text: str) -> str:
    """Accents stay apart from their letters, so that each character can be folded alone."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


@cache
def _foldings() -> dict[str, str]:
    """Return what becomes of each character that folding changes. White space becomes nothing."""
    characters = map(chr, [*range(0xD800), *range(0xE000, 0x20000)])
    return {one: "" if one.isspace() else own for one in characters if (own := _folded(one)) != one or one.isspace()}


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def hash_of(text: str) -> int:
    """A space adds nothing, but moves what follows it."""
    total = 0
    for character in reversed(text):
        total = _signed(total * _BASE + (character != " ") * (1 + ord(character)))
    return total


def key_of(text: str) -> int:
    return hash_of(" ".join(_folded(text).split()))


def _tokens(texts: Traced, first: str, **options: object) -> Traced:
    texts = node("StringConcat", texts.example, np.array(first, object), texts)
    example = np.full((1, 2), "", object)
    return node("Tokenizer", example, texts, mark=0, mincharnum=1, pad_value=" ", **options)


def keys(texts: Traced, known: Collection[str]) -> Traced:
    """Return ``key_of`` each text, if it folds to one of those ``known``, and otherwise some other number."""
    folded = list(map(_folded, known))
    alphabet = {*"".join(folded), " "}
    forms = {one: one for one in sorted(alphabet)} | {
        one: own for one, own in _foldings().items() if alphabet.issuperset(own)
    }
    flat = texts.reshape((-1,))
    distinct = node("Unique", flat.example, flat, sorted=0)
    rows = node("Unique", np.zeros(flat.example.shape, np.int64), flat, sorted=0, result=2)
    places = looked_up(_tokens(distinct, " ", separators=[""]), {one: place for place, one in enumerate(forms)})
    hashes = take([*map(hash_of, forms.values()), 2**21], places[:, 1:])
    lengths = take([*map(len, forms.values()), 1], places)
    # White space counts only directly after something else.
    starts = cumsum(np.maximum(lengths[:, 1:], np.minimum(lengths[:, :-1], 1)), exclusive=1)
    powers = [_signed(pow(_BASE, power, 2**64)) for power in range(max(map(len, folded)) + 1)]
    terms = hashes * take(powers, np.minimum(starts, len(powers) - 1))
    totals = cumsum(np.hstack([terms, np.zeros((1, 1), np.int64)]))[:, -1:]
    return take(totals.reshape((-1,)), rows).reshape(texts.shape)


def blanked(texts: Traced, marks: Sequence[str]) -> Traced:
    """Return the texts with "" for each that stands for a missing cell."""
    choices = "|".join(re.sub(r"([^\w\x80-\U0010ffff])", r"\\\1", mark) for mark in sorted({*MISSING, *marks}))
    pattern = rf"[\s\pZ]*(?:{choices})[\s\pZ]*"
    is_missing = node("RegexFullMatch", np.zeros(texts.example.shape, bool), texts, pattern=pattern)
    return node("Where", texts.example, is_missing, np.array("", object), texts)


def word_places(column: TextColumn, texts: Traced) -> Traced:
    """Return the places of each text's distinct known words, among -1s. It mirrors ``words_of``."""
    if column.any_script:
        spaced = rf"[^\PL{_UNSPACED}]|[^\PN{_UNSPACED}]|_"
        words = _tokens(texts, _MARK, tokenexp=rf"{_MARK}|(?:{spaced})(?:{spaced}|[^\PM{_UNSPACED}])*")
    else:
        words = _tokens(texts, _MARK, tokenexp=rf"{_MARK}|[\pL\pN_]+")
    if column.any_script and re.search(f"[{_UNSPACED}]", "".join(column.words)):
        # Every other run of characters is a token too, so that pairs are made of neighbours only.
        singles = _tokens(texts, _MARK, tokenexp=f"[{_UNSPACED}]|[^{_UNSPACED}]+")
        is_unspaced = node("RegexFullMatch", np.zeros((1, 2), bool), singles, pattern=f"[{_UNSPACED}]")
        singles = node("Where", singles.example, is_unspaced, singles, np.array(_MARK, object))
        pairs = node("StringConcat", singles.example[:, 1:], singles[:, :-1], singles[:, 1:])
        words = np.hstack([words, singles, pairs])
    table = {key_of(word): place for place, word in enumerate(column.words)}
    places = looked_up(keys(words.reshape((-1,)), column.words), table)
    places = descending(node("Reshape", np.zeros((1, 2), np.int64), places, node("Shape", [1, 2], words)))
    return np.hstack([places[:, :1], np.where(places[:, 1:] == places[:, :-1], -1, places[:, 1:])])
