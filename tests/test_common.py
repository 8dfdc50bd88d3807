"""Atomic file writes, goal rewards and the ring buffer."""

import pickle
import zlib

import numpy as np
import pytest

from sb3_pgfdc.common.files import atomic_write, prepare_output_path
from sb3_pgfdc.common.goals import compute_goal_rewards, reward_depends_on_info
from sb3_pgfdc.common.hashing import compute_checksum, hash_observations
from sb3_pgfdc.common.transitions import RingBuffer

GOAL_OBS = {"achieved_goal": np.array([[0.0], [1.0]]), "desired_goal": np.ones((2, 1))}


@pytest.mark.parametrize("error_class", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("initial_files", [{}, {"model.zip": "previous"}])
def test_atomic_write_failure_leaves_directory_unchanged(tmp_path, initial_files, error_class):
    for name, text in initial_files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(error_class), atomic_write(tmp_path / "model.zip") as temporary_path:
        temporary_path.write_text("partial")
        raise error_class
    assert {path.name: path.read_text() for path in tmp_path.rglob("*")} == initial_files


def test_atomic_write_replaces_link_target_at_exit(tmp_path):
    target, link = tmp_path / "target.zip", tmp_path / "link.zip"
    target.write_text("previous")
    link.symlink_to(target)
    with atomic_write(link) as temporary_path:
        temporary_path.write_text("new")
        assert target.read_text() == "previous"
    assert target.read_text() == "new"
    assert link.is_symlink()


def test_output_path_protects_existing_files(tmp_path):
    path = prepare_output_path(tmp_path / "new" / "demo.npz", overwrite=False)
    path.touch()
    with pytest.raises(FileExistsError, match="--overwrite"):
        prepare_output_path(path, overwrite=False)
    with pytest.raises(IsADirectoryError):
        prepare_output_path(path.parent, overwrite=True)
    assert prepare_output_path(path, overwrite=True) == path


def compute_sparse_reward(achieved_goal, desired_goal, infos):
    return (achieved_goal == desired_goal).all(1) - 1.0


def test_goal_rewards_without_info():
    assert not reward_depends_on_info(compute_sparse_reward, GOAL_OBS)
    assert compute_goal_rewards(compute_sparse_reward, GOAL_OBS).tolist() == [-1, 0]
    assert compute_goal_rewards(compute_sparse_reward, np.zeros((2, 1))) is None


@pytest.mark.parametrize(
    "compute_reward", [lambda achieved, desired, _: -np.linalg.norm(achieved - desired), lambda a, d, _: 0 if a == d else -1]
)
def test_goal_rewards_require_vectorized_function(compute_reward):
    assert not reward_depends_on_info(compute_reward, GOAL_OBS)
    assert compute_goal_rewards(compute_reward, GOAL_OBS) is None


@pytest.mark.parametrize("copies_arguments", [False, True], ids=["same process", "worker process"])
@pytest.mark.parametrize(
    "get_cost",
    [lambda info: info["cost"], lambda info: info.get("cost", 0), lambda info: 20 * (info.get("cost", 0) > 10)],
    ids=["key", "default", "threshold"],
)
def test_goal_rewards_are_not_guessed_without_infos(get_cost, copies_arguments):
    def compute_reward(achieved_goal, desired_goal, infos):
        infos = pickle.loads(pickle.dumps(infos)) if copies_arguments else infos
        return compute_sparse_reward(achieved_goal, desired_goal, infos) - [get_cost(info) for info in infos]

    assert reward_depends_on_info(compute_reward, GOAL_OBS)
    assert compute_goal_rewards(compute_reward, GOAL_OBS) is None
    assert compute_goal_rewards(compute_reward, GOAL_OBS, [{"cost": 0}, {"cost": 20}]).tolist() == [-1, -20]


def test_goal_rewards_detect_non_numeric_info():
    def compute_reward(achieved_goal, desired_goal, infos):
        return [-float(info.get("event") == "crash") for info in infos]

    assert compute_goal_rewards(compute_reward, GOAL_OBS) is None


def test_ring_buffer_samples_latest_rows():
    buffer, rng = RingBuffer(5), np.random.default_rng(0)
    for values in np.arange(9).reshape(3, 3):
        buffer.add(values, {"negated": -values})
    values, obs = buffer.sample(100, rng, window_size=100)
    assert set(values) == {4, 5, 6, 7, 8}
    assert obs["negated"].tolist() == (-values).tolist()
    assert set(buffer.sample(100, rng, window_size=2)[0]) == {7, 8}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
def test_interpreted_checksum_matches_compiled_hashes(dtype):
    obs = np.random.default_rng(0).integers(-100, 100, (9, 5)).astype(dtype)
    assert compute_checksum(obs) == zlib.crc32(hash_observations(obs).tobytes())
