"""robomimic and D4RL HDF5 files, LeRobot datasets, and the selection of observation keys."""

import io
import json
from pathlib import Path

import datasets
import gymnasium as gym
import h5py
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from PIL import Image

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.demos.env_validation import load_demos_for_env
from sb3_pgfdc.demos.validation import load_and_validate_demos
from tests.utils import RandomObservationEnv

ARM = np.arange(18, dtype="f4").reshape(6, 3)
CUBE = -ARM[:, :2]
ACTS = np.linspace(-1, 1, 10, dtype="f4").reshape(5, 2)
VECTOR_SPACE, ACTION_SPACE = spaces.Box(-99, 99, (5,)), spaces.Box(-1, 1, (2,))
# Five frames, each of one color.
FRAMES = np.broadcast_to(np.uint8([[40 * index, 200 - 40 * index, 90] for index in range(5)])[:, None, None], (5, 48, 64, 3))


def write_hdf5(arrays):
    with h5py.File("robot.hdf5", "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return "robot.hdf5"


def write_robomimic_file(episode_count=1):
    """The observations of episode i are offset by i. The done flag stays set while the task is solved."""
    arrays = {"mask/train": [b"demo_0"]}
    for index in range(episode_count):
        group = {"actions": ACTS, "rewards": [0, 0, 0, 1, 1], "dones": [0, 0, 0, 1, 1], "states": np.ones((5, 9))}
        group["action_dict/abs_pos"] = 2 * ACTS
        for key, values in dict(arm=ARM + index, cube=CUBE + index).items():
            group |= {f"obs/{key}": values[:-1], f"next_obs/{key}": values[1:]}
        arrays |= {f"data/demo_{index}/{name}": array for name, array in group.items()}
    return write_hdf5(arrays)


def test_robomimic():
    episodes = pg.load_demonstrations(write_robomimic_file(12))
    assert len(episodes) == 12
    for index, episode in enumerate(episodes):
        np.testing.assert_equal(episode.obs, dict(arm=ARM + index, cube=CUBE + index))
        np.testing.assert_equal([episode.acts, episode.rews], [ACTS, [0, 0, 0, 1, 1]])


def test_robomimic_action_key():
    episodes = pg.load_demonstrations(write_robomimic_file(2), action_key="action_dict/abs_pos")
    np.testing.assert_equal([episode.acts for episode in episodes], [2 * ACTS] * 2)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(("obs_keys", "parts"), [(["arm", "cube"], [ARM, CUBE]), (["obs/cube", "obs/arm"], [CUBE, ARM])])
def test_obs_keys_are_concatenated_in_given_order(obs_keys, parts, is_saved):
    episodes = pg.load_demonstrations(write_robomimic_file(), obs_keys)
    source = pg.save_demonstrations("native.npz", episodes) if is_saved else episodes
    (episode,) = load_and_validate_demos(source, VECTOR_SPACE, ACTION_SPACE)
    np.testing.assert_array_equal(episode.obs, np.hstack(parts))


def test_obs_key_group_expands_in_flatten_order():
    obs = {"goal": {"kettle": CUBE, "burner": ARM}}
    (episode,) = load_and_validate_demos(dict(obs=obs, acts=ACTS), VECTOR_SPACE, ACTION_SPACE, obs_keys=["goal"])
    space = spaces.Dict({"kettle": spaces.Box(-99, 99, (2,)), "burner": spaces.Box(-99, 99, (3,))})
    np.testing.assert_array_equal(episode.obs[1], spaces.flatten(space, {"kettle": CUBE[1], "burner": ARM[1]}))


@pytest.mark.parametrize("obs_keys", [None, ["goal"]])
def test_obs_keys_follow_the_order_of_flatten_observation(obs_keys):
    """A Dict that is built from a list keeps its order, which is not alphabetical here."""
    space = spaces.Dict(goal=spaces.Dict([("kettle", spaces.Box(-99, 99, (2,))), ("burner", spaces.Box(-99, 99, (3,)))]))
    env = gym.wrappers.FlattenObservation(RandomObservationEnv(space, ACTION_SPACE))
    (episode,) = load_demos_for_env(dict(obs={"goal": {"burner": ARM, "kettle": CUBE}}, acts=ACTS), env, obs_keys).episodes
    np.testing.assert_array_equal(episode.obs, np.hstack([CUBE, ARM]))


def test_top_level_arrays_match_dict_space_by_name():
    space = spaces.Dict(observation=spaces.Box(-99, 99, (3,)), desired_goal=spaces.Box(-99, 99, (2,)))
    (episode,) = load_and_validate_demos(dict(observation=ARM, desired_goal=CUBE, actions=ACTS), space, ACTION_SPACE)
    np.testing.assert_equal(episode.obs, dict(observation=ARM, desired_goal=CUBE))


@pytest.mark.parametrize(
    ("obs_keys", "message"),
    [(None, "Pass the keys.*--obs-keys"), (["foot"], "no key 'foot'.*'arm'"), (["arm"] * 2, "overlap")],
)
def test_invalid_obs_keys(obs_keys, message):
    with pytest.raises(ValueError, match=f"robot.hdf5.*{message}"):
        load_and_validate_demos(write_robomimic_file(), VECTOR_SPACE, ACTION_SPACE, obs_keys=obs_keys)


def test_d4rl():
    arrays = dict(observations=ARM[:5], actions=ACTS, rewards=[0, 1, 0, 0, 0], terminals=[0, 1, 0, 0, 0])
    path = write_hdf5({**arrays, "timeouts": [0, 0, 0, 0, 1], "infos/goal": CUBE[:5], "metadata/algorithm": "SAC"})
    actual = [(e.obs[:-1, 0].tolist(), e.rews.sum(), e.terminal, e.has_final_obs) for e in pg.load_demonstrations(path)]
    assert actual == [([0, 3], 1, True, False), ([6, 9, 12], 0, False, False)]
    assert pg.load_demonstrations(path, ["observations", "infos/goal"])[1].obs["infos.goal"][0].tolist() == [-6, -7]


def test_d4rl_maze_continues_at_goal():
    steps = np.arange(20)
    flags = dict(terminals=np.isin(steps, [4, 5, 6, 17, 18]), timeouts=steps % 10 == 9)
    path = write_hdf5(dict(observations=steps[:, None] + 1.0, actions=np.ones((20, 2)), **flags))
    assert list(map(len, pg.load_demonstrations(path))) == [10, 10]


@pytest.mark.parametrize("flag_name", ["terminals", "timeouts"])
def test_d4rl_maze_with_one_step_episode(flag_name):
    """Consecutive flags are separate episodes if the goal changes after each of them."""
    lengths, steps = [6, 1, 1, 9], np.arange(17)
    arrays = dict(observations=steps[:, None] + 1.0, actions=np.ones((17, 2)))
    arrays |= {flag_name: np.isin(steps, [5, 6, 7, 16]), "infos/goal": ARM[:4].repeat(lengths, axis=0)}
    assert list(map(len, pg.load_demonstrations(write_hdf5(arrays)))) == lengths


def test_hdf5_size_limit_is_checked_before_reading():
    with h5py.File("huge.h5", "w") as file:
        for name, width in dict(observations=2**18, actions=1).items():
            file.create_dataset(name, (2**13, width), "f4", chunks=(1, width))
    with pytest.raises(ValueError, match=r"huge\.h5.*8\.0 GiB"):
        pg.load_demonstrations("huge.h5")


def write_parquet(path, columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def write_lerobot_dataset(columns, rows_by_file=((0, 1, 2, 3, 4),), image_features=None):
    """Write two episodes of 3 and 2 steps, at 10 frames per second."""
    table = pa.table({"episode_index": [0, 0, 0, 1, 1], "frame_index": [0, 1, 2, 0, 1], **columns})
    for index, rows in enumerate(rows_by_file):
        write_parquet(f"robot/data/chunk-000/file-{index:03}.parquet", table.take(list(rows)))
    features = {name: {"dtype": "float32"} for name in table.column_names}
    features |= {name: {"dtype": dtype, "shape": FRAMES.shape[1:]} for name, dtype in (image_features or {}).items()}
    Path("robot/meta").mkdir(exist_ok=True)
    Path("robot/meta/info.json").write_text(json.dumps({"fps": 10, "chunks_size": 1000, "features": features}))
    return "robot"


LEROBOT_COLUMNS = {
    "observation.state": pa.FixedSizeListArray.from_arrays(ARM[:5].ravel(), 3),
    "observation.environment_state": list(CUBE[:5]),
    "action": list(ACTS),
    "next.reward": [0.0, 1, 1, 0, 0],
    "next.done": [False, True, True, False, True],
    "next.success": [False, True, True, False, False],
}


@pytest.mark.parametrize("rows_by_file", [[[0, 1, 2], [3, 4]], [[0, 1, 2, 3, 4]], [[3, 4, 0], [1, 2]]])
def test_lerobot_states(rows_by_file):
    """The dataset lists a video feature, but was downloaded without videos."""
    first, second = pg.load_demonstrations(write_lerobot_dataset(LEROBOT_COLUMNS, rows_by_file, {"observation.top": "video"}))
    np.testing.assert_equal(first.obs, dict(state=ARM[[0, 1, 2, 2]], environment_state=CUBE[[0, 1, 2, 2]]))
    np.testing.assert_equal([first.acts, second.acts, first.rews], [ACTS[:3], ACTS[3:], [0, 1, 1]])
    assert (first.success, second.success, first.has_final_obs) == (True, False, False)
    np.testing.assert_equal(pg.load_demonstrations("robot", ["observation.state"])[1].obs, dict(state=ARM[[3, 4, 4]]))
    with pytest.raises(ValueError, match=r"episode_000000\.mp4 is missing"):
        pg.load_demonstrations("robot", ["observation.top"])


def test_lerobot_missing_frames():
    with pytest.raises(ValueError, match="frames of episode 0 are missing"):
        pg.load_demonstrations(write_lerobot_dataset(LEROBOT_COLUMNS, [[0, 2], [3, 4]]))


def test_lerobot_matrix_feature_and_column_names():
    """LeRobot stores a matrix as Hugging Face's Array2D. Converters choose their own feature names."""
    keypoints = np.arange(40, dtype="f4").reshape(5, 4, 2)
    features = datasets.Features(state=datasets.Array2D((4, 2), "float32"))
    column = datasets.Dataset.from_dict({"state": keypoints}, features).data["state"]
    write_lerobot_dataset({"state": column, "actions": list(ACTS), "action.joints": list(ARM[:5])})
    episode = pg.load_demonstrations("robot")[0]
    np.testing.assert_equal([episode.obs["state"][:-1], episode.acts], [keypoints[:3], ACTS[:3]])
    np.testing.assert_equal(pg.load_demonstrations("robot", action_key="action.joints")[0].acts, ARM[:3])


def write_video(path, frames):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = imageio_ffmpeg.write_frames(path, (64, 48), fps=10, quality=9)
    writer.send(None)
    for frame in frames:
        writer.send(frame.tobytes())
    writer.close()


def encode_png(frame):
    Image.fromarray(frame.copy()).save(stream := io.BytesIO(), "PNG")
    return {"bytes": stream.getvalue(), "path": "frame.png"}


@pytest.mark.parametrize("storage", ["png", "video_v2", "video_v3"])
def test_lerobot_images(storage):
    """An env gets the images or the state, according to its observation space."""
    name, columns = "observation.images.top", {"observation.state": list(ARM[:5]), "action": list(ACTS)}
    if storage == "png":
        columns[name] = list(map(encode_png, FRAMES))
    elif storage == "video_v2":
        for index, frames in enumerate([FRAMES[:3], FRAMES[3:]]):
            write_video(f"robot/videos/chunk-000/{name}/episode_{index:06}.mp4", frames)
    else:
        write_video(f"robot/videos/{name}/chunk-000/file-002.mp4", FRAMES[[3, 4, 0, 1, 2]])
        locations = {"chunk_index": [0, 0], "file_index": [2, 2], "from_timestamp": [0.2, 0.0]}
        metadata = {"episode_index": [0, 1]} | {f"videos/{name}/{key}": values for key, values in locations.items()}
        write_parquet("robot/meta/episodes/chunk-000/file-000.parquet", metadata)
    write_lerobot_dataset(columns, [[3, 4], [0, 1, 2]], {name: "image" if storage == "png" else "video"})

    episodes = pg.load_demonstrations("robot")
    frames = np.concatenate([episode.obs["images.top"][:-1] for episode in episodes])
    np.testing.assert_allclose(frames.astype(int), FRAMES, atol=0 if storage == "png" else 6)
    image_episode = load_and_validate_demos(episodes, spaces.Box(0, 255, (3, 48, 64), np.uint8), ACTION_SPACE)[1]
    np.testing.assert_array_equal(image_episode.obs[0], frames[3].transpose(2, 0, 1))
    for source in ("robot", episodes):
        np.testing.assert_array_equal(load_and_validate_demos(source, spaces.Box(0, 99, (3,)), ACTION_SPACE)[1].obs[0], ARM[3])


@pytest.mark.usefixtures("short_pretraining")
def test_cli_obs_keys_and_action_key(capsys):
    (demo,) = pg.load_demonstrations("MountainCar-v0")
    arrays = {"obs/velocity": demo.obs[:, 1:], "obs/position": demo.obs[:, :1], "obs/fuel": demo.obs, "throttle": demo.acts}
    path = write_hdf5({f"data/demo_0/{name}": array for name, array in arrays.items()})
    options = ["--action-key", "throttle", "--obs-keys"]
    main(["inspect", path, "--env", "MountainCar-v0", *options, "position", "velocity"])
    assert "observations: shape (2,)" in capsys.readouterr().out
    main(["train", "MountainCar-v0", "--demos", path, "-n", "200", "--eval-freq", "-1", *options, "position", "velocity"])
    assert pg.load_agent("logs").metadata.demo_length == len(demo)
    with pytest.raises(SystemExit, match="does not fit the env"):
        main(["train", "MountainCar-v0", "--demos", path, *options, "velocity", "position"])
