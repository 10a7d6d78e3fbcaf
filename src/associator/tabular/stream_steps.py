"""Tracks the largest steps between consecutive rows, which bound the scales under forgetting.

If a column's variance falls, so would its scale and the penalty on its weight. The weight would fit
noise, and the next value of the earlier size would give a huge prediction. Steps, unlike a variance
over all rows, are not inflated by a trend or by one or two outliers.

A step array has a column for each input. Row 0 has the last values, and the other rows have the
largest absolute steps in ascending order.
"""

import numpy as np

from ..core.matrices import CHUNK_ELEMENTS, to_dense, to_numpy
from ..core.parallel import split_range
from ..core.types import Floats, Ints, Matrix
from ..engines.column_scale import MAX_STANDARDIZED_STEP, STEP_COUNT


def create_steps(deviations: Floats) -> Floats:
    """Return a step array that bounds each scale by half the current standard deviation."""
    steps = np.tile(deviations * MAX_STANDARDIZED_STEP / 2, (1 + STEP_COUNT, 1))
    steps[0] = np.nan
    return steps


def update_steps(steps: Floats, x: Matrix, marked_inputs: Ints) -> Floats:
    """Return the step array after the rows `x`. A step from or to a missing value counts as 0."""
    for rows in split_range(x.shape[0], CHUNK_ELEMENTS // x.shape[1]):
        values = np.vstack([steps[0], to_numpy(to_dense(x[rows]))])
        is_missing = values[:, marked_inputs + 1] != 0
        values[:, marked_inputs] = np.where(is_missing, np.nan, values[:, marked_inputs])
        sizes = np.diff(values, axis=0)
        np.abs(sizes, out=sizes)
        sizes = sizes[(sizes > steps[1]).any(axis=1)]  # few rows remain, in a long stream
        largest_steps = np.sort(np.vstack([steps[1:], np.fmax(sizes, 0)]), axis=0)[-STEP_COUNT:]
        steps = np.vstack([values[-1], largest_steps])
    return steps
