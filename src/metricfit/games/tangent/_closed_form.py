"""A formula's prices in five array operations, whatever the formula.

Most metrics are a sum of terms, each a product of powers of positive sums of the counts: F1 is ``2 tp (2 tp + fp +
fn)^-1``, and MCC has two terms. Such a function is a signomial, and so are its derivatives. With a row of A for each
sum, a row of E for each term's exponents, and a row of C for each result, they all are ``C exp(E log(A counts))``.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

from array_api_compat import array_namespace

from metricfit.games.tangent._operations import combined
from metricfit.metrics._slopes import DualCounts

# The factors on tp, fp, fn and tn in a positive sum; and a product of such sums, each with its exponent.
Sum = tuple[float, ...]
Product = tuple[tuple[Sum, float], ...]
Matrix = tuple[tuple[float, ...], ...]
_TOTAL = (1.0, 1.0, 1.0, 1.0)


class NoClosedFormError(ArithmeticError):
    pass


def _tallied(pairs: Iterable[tuple[Any, float]]) -> dict[Any, float]:
    """Add up the numbers of equal keys, and drop those that come to 0."""
    totals: Any = Counter()
    for key, number in pairs:
        totals[key] += number
    return {key: total for key, total in sorted(totals.items()) if total}


def _times(left: Product, right: Product) -> Product:
    return tuple(_tallied(left + right).items())


class Signomial:
    """``terms`` holds the coefficient of each product."""

    __array_ufunc__ = None  # so that numpy's scalars leave the operators to this class

    def __init__(self, terms: Iterable[tuple[Product, float]]) -> None:
        self.terms: dict[Product, float] = _tallied(terms)

    @classmethod
    def of(cls, value: Any) -> "Signomial":
        return value if isinstance(value, Signomial) else cls([((), float(value))])

    @classmethod
    def of_sum(cls, factors: Sum) -> Self:
        return cls([(((factors, 1.0),), 1.0)])

    def __add__(self, other: Any) -> "Signomial":
        total = Signomial([*self.terms.items(), *Signomial.of(other).terms.items()])
        if total.terms and all(len(product) == 1 and product[0][1] == 1 for product in total.terms):
            scaled = [[number * factor for factor in product[0][0]] for product, number in total.terms.items()]
            if min(factors := tuple(map(sum, zip(*scaled, strict=True)))) >= 0 < max(factors):
                return Signomial.of_sum(factors)
        return total

    def __mul__(self, other: Any) -> "Signomial":
        others = Signomial.of(other).terms.items()
        return Signomial((_times(left, right), a * b) for left, a in self.terms.items() for right, b in others)

    def __pow__(self, exponent: Any) -> "Signomial":
        if isinstance(exponent, Signomial) or len(self.terms) != 1 or min(self.terms.values()) < 0:
            raise NoClosedFormError
        ((product, number),) = self.terms.items()
        return Signomial([(tuple((base, power * exponent) for base, power in product), number**exponent)])

    def __rpow__(self, base: Any) -> "Signomial":
        raise NoClosedFormError

    def __neg__(self) -> "Signomial":
        return self * -1

    def __sub__(self, other: Any) -> "Signomial":
        return self + -other

    def __rsub__(self, other: Any) -> "Signomial":
        return -self + other

    def __truediv__(self, other: Any) -> "Signomial":
        return self * Signomial.of(other) ** -1

    def __rtruediv__(self, other: Any) -> "Signomial":
        return self**-1 * other

    __radd__ = __add__
    __rmul__ = __mul__

    def slope(self, gains: int, loses: int) -> "Signomial":
        """Return the derivative as rows move from the cell that ``loses`` to the one that ``gains``."""
        return Signomial(
            (_times(product, ((base, -1.0),)), number * power * (base[gains] - base[loses]))
            for product, number in self.terms.items()
            for base, power in product
        )

    def of_shares(self) -> "Signomial":
        """Return the function that first divides the counts by their total."""
        return Signomial(
            (_times(product, ((_TOTAL, -sum(power for _, power in product)),)), number)
            for product, number in self.terms.items()
        )


class ClosedForm(NamedTuple):
    """The matrices A, E and C."""

    sums: Matrix
    exponents: Matrix
    coefficients: Matrix

    @classmethod
    def of(cls, results: Callable[[DualCounts], list[Signomial]]) -> Self | None:
        """Compile functions of the counts' shares, or return None if any is no signomial."""
        cells = (Signomial.of_sum(tuple(float(cell == place) for place in range(4))) for cell in range(4))
        try:
            terms = [result.of_shares().terms for result in results(DualCounts(*cells))]
        except NoClosedFormError:
            return None
        products = sorted({product for own in terms for product in own})
        sums = sorted({base for product in products for base, _ in product})
        exponents = tuple(tuple(float(dict(product).get(base, 0)) for base in sums) for product in products)
        coefficients = tuple(tuple(float(own.get(product, 0)) for product in products) for own in terms)
        return cls(tuple(sums), exponents, coefficients)

    def __call__(self, cells: Any) -> Any:
        """Take tp, fp, fn and tn along the first axis, all above 0, and return the results along that axis."""
        xp = array_namespace(cells)
        logs = xp.log(combined(cells.reshape(4, -1), self.sums))
        results = combined(xp.exp(combined(logs, self.exponents)), self.coefficients)
        return results.reshape(len(self.coefficients), *cells.shape[1:])
