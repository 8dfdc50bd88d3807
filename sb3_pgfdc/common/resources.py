"""Access to the RL Zoo configs and demonstrations that are bundled with the package."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

# hyperparams/ and demos/ are under sb3_pgfdc/data/ in a wheel, and at the top level in a checkout.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_WHEEL_DATA_DIRECTORY = _PACKAGE_DIRECTORY / "data"
_DATA_DIRECTORY = _WHEEL_DATA_DIRECTORY if _WHEEL_DATA_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parent


@cache
def _parse_config(file_name: str) -> dict[str, Any]:
    return yaml.safe_load((_DATA_DIRECTORY / "hyperparams" / file_name).read_text(encoding="utf-8"))


def load_bundled_config(file_name: str) -> dict[str, Any]:
    """
    Load an RL Zoo config file.

    :param file_name: Name of a file in ``hyperparams/``, such as ``"pgfdc.yml"``
    :return: Hyperparameters by env id, as a copy that the caller may modify
    """
    return deepcopy(_parse_config(file_name))


def get_wrapper_kwargs(config: dict[str, Any]) -> dict[str, Any]:
    """
    Get the keyword arguments of the first ``vec_env_wrapper``, which is the reward wrapper.

    :param config: RL Zoo hyperparameters of one env
    :return: The dictionary inside ``config``, not a copy
    """
    return next(iter(config["vec_env_wrapper"][0].values()))


def get_bundled_demo_paths() -> dict[str, Path]:
    """Return the path of each bundled demonstration, by env id."""
    return {path.stem: path for path in sorted((_DATA_DIRECTORY / "demos").glob("*.npz"))}
