"""Access to the optional libraries that the readers use."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

# Module -> argument of `pip install`, where the two differ.
PIP_REQUIREMENTS = {"minari": '"minari[arrow,hdf5]"', "pyarrow.parquet": "pyarrow"}


def import_optional(module_name: str, path: Path) -> ModuleType:
    """
    Import an optional dependency, or raise ``ImportError`` with its install command.

    :param module_name: Module to import
    :param path: File that requires it, for the error message
    """
    try:
        return import_module(module_name)
    except ImportError as error:
        requirement = PIP_REQUIREMENTS.get(module_name, module_name)
        raise ImportError(f"{path}: reading it requires {module_name}. Run: pip install {requirement}") from error


def convert_arrow_array(column: Any, name: str) -> np.ndarray:
    """
    Convert Arrow's nested lists to one NumPy array of the stored dtype.

    :param column: Arrow array whose rows are all present and have one shape
    :param name: Name of the column, for error messages
    """
    column = getattr(column, "storage", column)  # Hugging Face's Array2D and its relatives are extension types.
    shape = [len(column)]
    while hasattr(column.type, "value_type") and len(column) and not column.null_count:
        row_lengths = column.value_lengths().to_numpy()
        if row_lengths.min() != row_lengths.max():
            raise ValueError(
                f"the rows of {name} have {row_lengths.min()} to {row_lengths.max()} values. Give all rows one shape."
            )
        column = column.flatten()
        shape.append(int(row_lengths[0]))
    if column.null_count:
        raise ValueError(f"{name} has missing values. Fill them in, or remove their episodes.")
    return column.to_numpy(zero_copy_only=False).reshape(shape)
