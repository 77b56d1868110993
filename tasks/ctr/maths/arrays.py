"""The types of encoded rows and of a model's state."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Clicks = NDArray[np.int8]
Impressions = tuple[Ints, Clicks]  # codes are (row, slot)
Arrays = dict[str, NDArray[Any]]
