"""Hashes of observations. Checksums are stored in checkpoints and result file names, so the values must not change."""

import zlib
from collections.abc import Callable

import numpy as np

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs

# Up to this size, the interpreter computes a checksum faster than Numba loads its first kernel.
MAX_INTERPRETED_ELEMENTS = 20_000


@jit_compile
def _update_hashes(rows: np.ndarray, hashes: np.ndarray) -> None:
    # The inner loop runs over rows, so that consecutive multiplications are independent and can be pipelined.
    for column in range(rows.shape[1]):
        for row in range(len(rows)):
            mixed = (hashes[row] ^ rows[row, column]) * 6364136223846793005 + 1
            hashes[row] = mixed ^ (mixed >> 29 & 2**35 - 1)


def hash_observations(obs: Obs) -> np.ndarray:
    """
    Compute one int64 hash per observation.

    :param obs: Batch of observations
    """
    return _compute_hashes(obs, _update_hashes)


def _compute_hashes(obs: Obs, update_hashes: Callable[[np.ndarray, np.ndarray], None]) -> np.ndarray:
    arrays = get_leaves(obs)
    hashes = np.zeros(len(arrays[0]), np.int64)
    for array in arrays:
        rows = np.ascontiguousarray(array).reshape(len(hashes), -1)
        update_hashes(rows.view(np.uint8 if rows.itemsize < 4 else np.uint32), hashes)
    return hashes


def find_unique_rows(obs: Obs) -> tuple[np.ndarray, np.ndarray]:
    """
    Deduplicate observations by their hash.

    :param obs: Batch of observations
    :return: The index of each unique observation, and the inverse indices, as from ``numpy.unique``
    """
    return np.unique(hash_observations(map_obs(_pack_bytes, obs)), return_index=True, return_inverse=True)[1:]


def _pack_bytes(array: np.ndarray) -> np.ndarray:
    """View each row as 32-bit words if its size allows that, since the hash takes one multiplication per element."""
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    return rows if rows[:1].nbytes % 4 else rows.view(np.uint32)


def compute_checksum(*columns: Obs) -> int:
    """
    Compute one CRC-32 checksum for whole batches.

    :param columns: Arrays, or dicts of arrays
    """
    is_small = sum(array.size for column in columns for array in get_leaves(column)) <= MAX_INTERPRETED_ELEMENTS
    with np.errstate(over="ignore"):
        hashes = [_compute_hashes(column, _update_hashes.py_func if is_small else _update_hashes) for column in columns]
    return zlib.crc32(np.concatenate(hashes).tobytes())
