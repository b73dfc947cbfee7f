"""The signs that ``--monotone`` gives."""

from collections.abc import Sequence

_SIGNS = {"+": 1, "+1": 1, "1": 1, "-": -1, "-1": -1}


def monotone_of(items: Sequence[str]) -> dict[str, int] | None:
    """Return the argument ``monotone``. The model checks the columns."""
    signs: dict[str, int] = {}
    for item in items:
        name, _, sign = (part.strip() for part in item.rpartition("="))
        if not name or sign not in _SIGNS:
            raise ValueError(f"--monotone is {item!r}; write a column and + or -, as in debt=+ or income=-.")
        if signs.setdefault(name, _SIGNS[sign]) != _SIGNS[sign]:
            raise ValueError(f"--monotone gives {name!r} both + and -; keep one.")
    return signs or None
