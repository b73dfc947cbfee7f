"""``TextTagger``: a tagger with built-in word features, which is what the command line saves."""

import re
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, Self

from metricfit.decisions._tags import Span
from metricfit.estimators._stored import Stored
from metricfit.estimators.taggers._base import Tagger
from metricfit.estimators.taggers._taggers import GraphTagger, SequenceTagger
from metricfit.storage._codec import decode
from metricfit.storage._records import Record, check_arrays

Token = str | Sequence[str]
_WINDOW = (-2, -1, 0, 1, 2)
_REPEATS = re.compile(r"(.)\1+")


# Saved weights are looked up by the names made here, so a name's meaning never changes.
@lru_cache(maxsize=2**16)
def _word_features(word: str) -> tuple[list[str], ...]:
    """Return what a word tells the token at each offset of the window from it."""
    lower = word.lower()
    marks = ("X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word)
    shape = _REPEATS.sub(r"\1", "".join(marks))
    by_offset = tuple([f"word{offset}={lower}"] for offset in _WINDOW)
    for offset, names in zip(_WINDOW[1:-1], by_offset[1:-1], strict=True):
        names += [f"shape{offset}={shape}", f"suffix{offset}={lower[-3:]}"]
    by_offset[2].extend(f"suffix:{size}={lower[-size:]}" for size in (1, 2, 4) if len(lower) > size)
    by_offset[2].extend(f"prefix:{size}={lower[:size]}" for size in (1, 2, 3) if len(lower) > size)
    return tuple(list(map(sys.intern, names)) for names in by_offset)


def sentence_features(tokens: Sequence[Sequence[str]], heads: Sequence[int] | None = None) -> list[list[str]]:
    """Name each token's features. A token is its word and then any other inputs, such as a part of speech."""
    words = [_word_features(token[0]) for token in tokens]
    rows: list[list[str]] = [[] for _ in tokens]
    for place, row in enumerate(rows):
        for slot, offset in enumerate(_WINDOW):
            row += words[place + offset][slot] if 0 <= place + offset < len(rows) else [sys.intern(f"none{offset}")]
    for column in range(1, len(tokens[0])):
        values = ["", "", *(token[column] for token in tokens), "", ""]
        for place, row in enumerate(rows):
            near = values[place : place + len(_WINDOW)]
            row += [sys.intern(f"input{column}:{slot}={value}") for slot, value in enumerate(near)]
            row += [sys.intern(f"pair{column}:{slot}={near[slot]} {near[slot + 1]}") for slot in range(len(near) - 1)]
    for place, head in enumerate(heads or ()):
        rows[place].append(sys.intern(f"head={max(-3, min(head - 1 - place, 3))}") if head else "root")
    return rows


class TextTagger(Stored):
    """A tagger of words, as :func:`metricfit.load` returns it from a file that the command line wrote.

    Parameters
    ----------
    tagger : SequenceTagger or GraphTagger
        A graph tagger follows each sentence's dependency tree.
    format : {"conll", "conllu"}
    inputs : list of int
        The file's columns that are read, from 0: the word, and then any others.
    target : int
        The file's column of tags.
    """

    def __init__(self, tagger: SequenceTagger | GraphTagger, format: str, inputs: Sequence[int], target: int) -> None:
        self.tagger = tagger
        self.format = format
        self.inputs = inputs
        self.target = target

    @classmethod
    def _restored_parameters(cls, record: Record) -> Record:
        hints = {"tagger": Tagger, "format": Literal["conll", "conllu"], "inputs": list[int], "target": int}
        return {name: decode(hint, record[name], name) for name, hint in hints.items()}

    def _check_restored(self) -> None:
        check_arrays(sound=len(self.inputs) > 0 and min(self.target, *self.inputs) >= 0)

    def _examples(
        self, sentences: Iterable[Sequence[Token]], heads: Sequence[Sequence[int]] | None = None
    ) -> list[Any]:
        sentences = list(sentences)
        is_tree = isinstance(self.tagger, GraphTagger)
        if is_tree != (heads is not None):
            raise ValueError(f"This is a {'tree model; pass' if is_tree else 'sequence model; leave out'} heads.")
        if heads is not None and list(map(len, heads)) != list(map(len, sentences)):
            raise ValueError("heads must hold a list for each sentence, with a number for each of its tokens.")
        examples: list[Any] = []
        for number, sentence in enumerate(sentences):
            tokens = [(token,) if isinstance(token, str) else tuple(map(str, token)) for token in sentence]
            if isinstance(sentence, str) or not tokens or any(len(token) != len(self.inputs) for token in tokens):
                each = (
                    "words" if len(self.inputs) == 1 else f"tuples of a word and {len(self.inputs) - 1} more input(s)"
                )
                raise ValueError(f"Example {number} must be a list of {each}, and not an empty one.")
            if heads is None:
                examples.append(sentence_features(tokens))
            else:
                edges = [(head - 1, place) for place, head in enumerate(heads[number]) if head]
                examples.append((sentence_features(tokens, list(heads[number])), edges))
        return examples

    def fit(self, sentences: Iterable[Sequence[Token]], y: Any, heads: Sequence[Sequence[int]] | None = None) -> Self:
        self.tagger.fit(self._examples(sentences, heads), y)
        return self

    def predict(
        self, sentences: Iterable[Sequence[Token]], heads: Sequence[Sequence[int]] | None = None
    ) -> list[list[Any]]:
        """Tag lists of words, or of tuples if the model has more inputs. ``heads`` are numbered as in CoNLL-U."""
        return self.tagger.predict(self._examples(sentences, heads))

    def predict_spans(self, sentences: Iterable[Sequence[Token]]) -> list[list[Span]]:
        """Return each sentence's spans, as named tuples ``(kind, start, end, probability)``."""
        if not isinstance(self.tagger, SequenceTagger):
            raise ValueError("This is a tree model, and only a sequence model finds spans.")
        return self.tagger.predict_spans(self._examples(sentences))

    def __sklearn_is_fitted__(self) -> bool:
        return self.tagger.__sklearn_is_fitted__()
