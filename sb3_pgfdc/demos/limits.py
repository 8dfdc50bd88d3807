"""Size limits of demonstrations. Readers check a file's headers against them before reading its arrays."""

import math
from collections.abc import Iterable
from typing import Any

MAX_BYTES = 4 * 2**30
# These two apply to third-party formats, where finding the episode boundaries takes additional time and memory.
MAX_STEPS = 10**7
MAX_EPISODES = 10**5
# Memory of one Episode object, excluding the data of its arrays.
EPISODE_OVERHEAD_BYTES = 1024


def check_size(byte_count: int = 0, step_count: int = 0, episode_count: int = 0) -> None:
    """
    Raise ``ValueError`` if a demonstration exceeds a limit.

    :param byte_count: Uncompressed size
    :param step_count: Total number of steps
    :param episode_count: Number of episodes
    """
    if byte_count > MAX_BYTES:
        raise ValueError(
            f"the uncompressed size is {byte_count / 2**30:.1f} GiB, and the limit is {MAX_BYTES >> 30} GiB. "
            "Use fewer episodes."
        )
    for count, limit, unit in ((step_count, MAX_STEPS, "steps"), (episode_count, MAX_EPISODES, "episodes")):
        if count > limit:
            raise ValueError(f"it has {count:,} {unit}, and the limit is {limit:,}. Use fewer episodes.")


def count_bytes(arrays: Iterable[Any]) -> int:
    """
    Compute the uncompressed size of arrays without reading them.

    :param arrays: Objects with ``shape`` and ``dtype``
    """
    return sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)


def check_nonempty_rows(arrays: Iterable[Any], description: str) -> None:
    """
    Reject arrays whose rows have no elements: they take no bytes, so ``MAX_BYTES`` does not limit their row count.

    :param arrays: The parts of one field. Some parts of a Dict observation may be empty, but not all.
    :param description: Name of the field in the error message
    """
    shapes = [array.shape for array in arrays]
    if all(0 in shape[1:] for shape in shapes):
        raise ValueError(f"the {description} have shape {shapes[0]}, so their rows are empty. Record it again.")
