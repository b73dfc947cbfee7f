"""Sentences in CoNLL columns or CoNLL-U: a token on each line, and an empty line after each sentence."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from metricfit._caller import note
from metricfit._checks import listing, suggestion
from metricfit.files._text import read_text
from metricfit.metrics._spans import marks_spans

CONLLU_COLUMNS = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
_SUFFIX = re.compile(r"\.(conll[ux]?|iob2?|bio)(\.gz)?$", re.IGNORECASE)
_BLANKS = re.compile(r"[ \t]+")
# A multiword token such as 3-4, or an empty node such as 8.1. Neither is a node of the tree.
_NO_NODE = re.compile(r"\d+[-.]\d+")
_METADATA = re.compile(
    r"#\s*(?:[\w.:-]+(?: [\w.:-]+){0,2} =(?: |$)|(?:newdoc|newpar|sent_id|text)(?: id)?=|new(?:doc|par)$)"
)


def has_conll_name(path: str) -> bool:
    return _SUFFIX.search(path) is not None


def _is_conllu(lines: Sequence[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and not line.startswith("#")), "")
    cells = _cells(first, len(CONLLU_COLUMNS))
    if len(cells) != len(CONLLU_COLUMNS) or not re.fullmatch(r"1|1-\d+|0\.1", cells[0]):
        return False
    return re.fullmatch(r"\d+|_", cells[6]) is not None


def _cells(line: str, width: int | None = None) -> list[str]:
    """Split at tabs, so that a cell may hold spaces; but at all blanks if there are no tabs, or too few."""
    cells = [cell.strip(" ") for cell in line.split("\t") if cell.strip(" ")]
    return cells if len(cells) > 1 and (width is None or len(cells) >= width) else _BLANKS.split(line)


def _is_comment(line: str, width: int, has_tabs: bool, starts_sentence: bool) -> bool:
    """Tell a comment from a token such as # or #tag, whose line is laid out as the other tokens' are."""
    if not line.startswith("#"):
        return False
    if _METADATA.match(line):
        return True
    return starts_sentence and (len(_cells(line, width)) != width or (has_tabs and "\t" not in line))


def looks_like_sentences(path: str, surely: bool, encoding: str | None = None) -> bool:
    """Judge a file by its first lines. With ``surely``, only marks that no ordinary table has will do."""
    if not os.path.isfile(path):  # a pipe can be read only once
        return False
    try:
        lines = [line.strip(" \t") for line in read_text(path, encoding, 2**14).split("\n")]
    except ValueError:  # a table may be binary, and its reader names any other fault
        return False
    filled = "\n".join(lines).strip("\n")
    if _is_conllu(lines) and ("\t_\t" in filled or " _ " in filled):
        return True
    rows = [_cells(line) for line in lines if line and not line.startswith(("#", "-DOCSTART-"))]
    if not rows or "\n\n" not in filled or 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return False
    tags = {row[-1] for row in rows if len(row) > 1}
    if marks_spans(tags) and any(tag[1:2] == "-" for tag in tags):
        return True
    return not surely and not re.search(r"\.csv(\.gz)?$", path, re.IGNORECASE) and len(set(map(len, rows))) == 1


@dataclass(frozen=True)
class Corpus:
    """A file's ``lines``, and for each sentence the cells of its tokens and their places among the lines."""

    path: str
    format: str
    width: int
    lines: list[str]
    sentences: list[list[list[str]]]
    places: list[list[int]]

    @property
    def n_tokens(self) -> int:
        return sum(map(len, self.sentences))

    def column(self, name: str, role: str) -> int:
        """Return the position of a column that is given by its number from 1, or by its CoNLL-U name."""
        names = CONLLU_COLUMNS if self.format == "conllu" else ()
        if name.strip().upper() in names:
            return names.index(name.strip().upper())
        if name.strip().isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        known = f"{listing(names, 10)}.{suggestion(name, names)}" if names else f"numbered from 1 to {self.width}."
        raise ValueError(f"{self.path} has no column {name!r} ({role}); its columns are {known}")

    def name(self, column: int) -> str:
        return CONLLU_COLUMNS[column] if self.format == "conllu" else f"column {column + 1}"

    def cells(self, column: int) -> list[list[str]]:
        return [[token[column] for token in sentence] for sentence in self.sentences]

    def heads(self) -> list[list[int]]:
        """Return the number, from 1, of each token's head, or 0 for a root."""
        if self.format != "conllu":
            raise ValueError(f"{self.path} is not CoNLL-U, and a tree model needs that format's HEAD column.")
        for sentence, places in zip(self.cells(6), self.places, strict=True):
            for number, (head, place) in enumerate(zip(sentence, places, strict=True), 1):
                if not head.isdecimal() or int(head) > len(sentence) or int(head) == number:
                    raise ValueError(
                        f"{self.path}, line {place + 1}: HEAD is {head!r}, but a tree model needs 0 or the ID of "
                        f"another of the sentence's {len(sentence)} words. Correct it, or fit with --model sequence."
                    )
        return [list(map(int, sentence)) for sentence in self.cells(6)]

    def tagged(self, tags: Sequence[Sequence[object]], column: int) -> str:
        """Return the file's text with tags: in the given column of CoNLL-U, and otherwise in a new last one."""
        lines = list(self.lines)
        for sentence, places, found in zip(self.sentences, self.places, tags, strict=True):
            for token, place, tag in zip(sentence, places, found, strict=True):
                if self.format == "conllu":
                    lines[place] = "\t".join([*token[:column], str(tag), *token[column + 1 :]])
                else:
                    lines[place] = ("\t" if "\t" in lines[place] else " ").join([*token, str(tag)])
        return "\n".join(lines)


def read_corpus(path: str, format: str | None = None, encoding: str | None = None) -> Corpus:
    """Read a file as "conll" or "conllu", or as whichever it is."""
    lines = read_text(path, encoding).split("\n")
    stripped = [line.strip(" \t") if line.strip() else "" for line in lines]
    named = re.search(r"\.conllu(\.gz)?$", path, re.IGNORECASE) is not None
    format = format or ("conllu" if named or _is_conllu(stripped) else "conll")
    plain = [line for line in stripped if line and not line.startswith(("#", "-DOCSTART-"))]
    widths = Counter(len(_cells(line)) for line in (plain or filter(None, stripped)))
    width = len(CONLLU_COLUMNS) if format == "conllu" else max(widths, key=widths.__getitem__, default=0)
    has_tabs = all("\t" in line for line in plain[:100]) and bool(plain)

    sentences: list[list[list[str]]] = [[]]
    places: list[list[int]] = [[]]
    skipped: Counter[str] = Counter()
    for place, line in enumerate(stripped):
        cells = _cells(line, width)
        if not line or cells[0] == "-DOCSTART-":
            skipped["-DOCSTART- line(s)"] += bool(line)
            if sentences[-1]:
                sentences.append([])
                places.append([])
        elif line[0] == "#" and format == "conllu":
            continue
        elif _is_comment(line, width, has_tabs, starts_sentence=not sentences[-1]):
            skipped["comment line(s)"] += 1
        elif len(cells) != width:
            raise ValueError(
                f"{path}, line {place + 1} has {len(cells)} column(s), but "
                f"{'CoNLL-U has' if format == 'conllu' else 'most lines have'} {width}: {line[:80]!r}. "
                "Fill in each column, and part the columns by tabs if a token holds spaces."
            )
        elif format == "conllu" and _NO_NODE.fullmatch(cells[0]):
            skipped["multiword token(s) and empty node(s)"] += 1
        elif format == "conllu" and cells[0] != str(len(sentences[-1]) + 1):
            raise ValueError(
                f"{path}, line {place + 1}: ID is {cells[0]!r} where {len(sentences[-1]) + 1} is due. "
                "Number each sentence's words from 1, and end it with an empty line."
            )
        else:
            sentences[-1].append(cells)
            places[-1].append(place)
    if not sentences[0]:
        raise ValueError(f"{path} holds no tokens; write one on each line, with an empty line after each sentence.")
    if +skipped:
        note(f"Skipped {' and '.join(f'{count} {what}' for what, count in (+skipped).items())} in {path}.")
    return Corpus(path, format, width, lines, list(filter(None, sentences)), list(filter(None, places)))
