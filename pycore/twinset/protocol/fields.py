"""A dataset's state: its array and tensor fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from twinset.errors import StateError
from twinset.values.column import duplicate, is_tensor


class ArrayFields:
    def state_dict(self) -> dict[str, Any]:
        """The public fields that hold arrays or tensors, by reference.

        >>> class Scaled(ts.Dataset):
        ...     def __init__(self):
        ...         self.mean, self.name = np.zeros(2), "scaled"
        >>> Scaled().state_dict()
        {'mean': array([0., 0.])}
        """
        return {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and (isinstance(value, np.ndarray) or is_tensor(value))
        }

    def load_state_dict(self, state: Mapping[str, Any], refer_to_state_dict: bool = False) -> None:
        """Set the fields in `state`, to copies unless `refer_to_state_dict` is true."""
        unknown = [name for name in state if not hasattr(self, name)]
        if unknown:
            raise StateError(f"The state has the fields {unknown}, which this dataset lacks.")
        for name, value in state.items():
            setattr(self, name, value if refer_to_state_dict else duplicate(value))
