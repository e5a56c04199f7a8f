"""Type aliases for the NumPy arrays that statistical functions take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
"""A boolean mask or a binary variable."""
type Codes = NDArray[np.intp]
"""Row indices, or integer codes of a categorical variable."""
type Column = NDArray[Any]
"""An array of any dtype."""
