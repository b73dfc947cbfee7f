"""One kind of model, linear or with a kernel, over one set of training rows."""

from dataclasses import dataclass, replace
from functools import cached_property

from metricfit._checks import Floats, Ints, Matrix
from metricfit.solvers.spaces._blocks import BlockDesign, Blocks
from metricfit.solvers.spaces._design import CUT_POINT_SCALE, CutPointDesign, Design
from metricfit.solvers.spaces._gram import Gram, Kernel
from metricfit.solvers.spaces._kernel import KernelSpace


@dataclass(frozen=True)
class Spaces:
    """Makes the space of weights that a loss is minimised over. Fits on the same rows share its kernel cache."""

    X: Matrix
    fit_intercept: bool = True
    kernel: Kernel | None = None
    cache_size: float = 200

    @cached_property
    def _gram(self) -> Gram | None:
        return None if self.kernel is None else Gram(self.kernel, self.X, self.cache_size)

    @property
    def _is_precomputed(self) -> bool:
        return self.kernel is not None and self.kernel.kind == "precomputed"

    def space(self, needs_intercept: bool, positions: Floats | None = None) -> Design | KernelSpace:
        """Return a weight vector for each score or, given the classes' ``positions``, one direction and cut points."""
        intercept = needs_intercept and self.fit_intercept
        if self._gram is not None:
            return KernelSpace(self._gram, intercept * (1.0 if positions is None else CUT_POINT_SCALE), positions)
        design = (BlockDesign if isinstance(self.X, Blocks) else Design)(self.X, intercept and positions is None)
        return design if positions is None else CutPointDesign(design, intercept, positions)

    def of_rows(self, rows: Ints) -> "Spaces":
        return replace(self, X=self.X[rows][:, rows] if self._is_precomputed else self.X[rows])

    def held_out_scores(self, coef: Floats, train: Ints, test: Ints) -> Floats:
        """Return the scores, with no intercept, of the ``test`` rows under a model that was fitted on ``train``."""
        if self.kernel is None:
            return self.X[test] @ coef.T
        if self._is_precomputed:
            return self.X[test][:, train] @ coef.T
        return self.kernel.times(self.X[test], self.X[train], coef)
