"""Demonstration formats, each written by its own library, load to the same episodes."""

import io
import json
import pickle
import shutil
import sys
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from imitation.algorithms.bc import BC
from imitation.data import serialize
from imitation.data.types import Trajectory, TrajectoryWithRew
from minigrid.wrappers import ImgObsWrapper

import sb3_pgfdc as pg
from sb3_pgfdc.demos.conversion import convert_episode
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.minigrid.solver import solve_episode
from tests.utils import VECTOR_SPACE, RandomObservationEnv, collect_random_episode, make_small_model, make_test_vec_env

ENV_ID = "MiniGrid-DoorKey-5x5-v0"
ENV = ImgObsWrapper(gym.make(ENV_ID))
# More than ten, so that a reader that sorts episodes by name gets their order wrong.
EPISODES = [collect_episode(ENV, solve_episode(ENV, seed), seed) for seed in range(12)]
OBS, ACTS = EPISODES[0].obs, EPISODES[0].acts


def assert_source_equals(source, expected_episodes=EPISODES[:1], has_final_obs=True):
    episodes = [
        convert_episode(episode, ENV.observation_space, ENV.action_space) for episode in pg.load_demonstrations(source)
    ]
    rows = slice(None if has_final_obs else -1)
    for actual, expected in zip(episodes, expected_episodes, strict=True):
        np.testing.assert_array_equal(actual.obs[rows], expected.obs[rows], strict=True)
        np.testing.assert_array_equal(actual.acts, expected.acts, strict=True)
        assert actual.has_final_obs is has_final_obs


def write_minari_dataset(env, action_lists, data_format="hdf5", **collector_kwargs):
    with warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env, data_format=data_format, **collector_kwargs)
        for seed, actions in enumerate(action_lists):
            collector.reset(seed=seed)
            for action in actions:
                collector.step(action)
        return collector.create_dataset("test/data-v0")


@pytest.fixture
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    return tmp_path / "minari"


def test_native_format_keeps_dict_observations():
    space = spaces.Dict({"a.b": spaces.Box(0, 1, (2,)), "c": spaces.Discrete(3)})
    episodes = [collect_random_episode(RandomObservationEnv(space), length, length) for length in (5, 2)]
    for actual, expected in zip(pg.load_demonstrations(pg.save_demonstrations("demo.npz", episodes)), episodes, strict=True):
        np.testing.assert_equal(vars(actual) | {"source": None}, vars(expected) | {"source": None})


def test_native_format_round_trip():
    """Random shapes, dtypes and flags are loaded exactly as they were saved."""
    rng = np.random.default_rng(0)
    for _ in range(60):
        obs_shape, action_shape = (rng.integers(1, 4, rng.integers(3)) for _ in range(2))
        dtype = rng.choice(["u1", "i8", "f4", "?"])
        episodes = [
            pg.Episode(
                rng.integers(2, size=(length + 1, *obs_shape)).astype(dtype),
                rng.integers(2, size=(length, *action_shape)),
                rng.integers(2, size=length).astype(float),
                terminal=bool(rng.integers(2)),
                success=rng.choice([None, False, True]),
                has_final_obs=bool(rng.integers(2)),
                any_step_success=rng.choice([None, False, True]),
            )
            for length in rng.integers(1, 4, rng.integers(1, 4))
        ]
        loaded_episodes = pg.load_demonstrations(pg.save_demonstrations("demo.npz", episodes, overwrite=True))
        for actual, expected in zip(loaded_episodes, episodes, strict=True):
            for field in ("obs", "acts", "rews", "terminal", "success", "has_final_obs", "any_step_success"):
                np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field), strict=True)


def test_native_format_without_optional_arrays():
    arrays = dict(obs=np.arange(5), acts=[7, 8, 9], rews=[0, 1, 0], lengths=[2, 1], terminal=[True, False])
    np.savez("demo", sb3_pgfdc_format=1, **arrays)
    first, second = pg.load_demonstrations("demo.npz")
    np.testing.assert_equal([first.obs, first.acts, first.rews, first.terminal], [[0, 1, 2], [7, 8], [0, 1], True])
    np.testing.assert_equal([second.obs, second.acts, second.rews, second.terminal], [[3, 4], [9], [0], False])
    assert first.has_final_obs and first.success is None


def test_native_format_infers_nothing(monkeypatch):
    """All-zero episodes of one step, with keys named like flags, exceed the episode limit of third-party formats."""
    monkeypatch.setattr("sb3_pgfdc.demos.limits.MAX_EPISODES", 10)
    count = 11
    obs = {f"obs.{key}": np.zeros((2 * count, width), "u1") for key, width in {"done": 1, "a/b": 2, "none": 0}.items()}
    np.savez("demo", sb3_pgfdc_format=1, acts=np.zeros(count, int), lengths=[1] * count, terminal=[False] * count, **obs)
    episodes = pg.load_demonstrations("demo.npz")
    assert len(episodes) == count and not episodes[-1].terminal
    assert {key: array.shape for key, array in episodes[-1].obs.items()} == {"done": (2, 1), "a/b": (2, 2), "none": (2, 0)}


@pytest.mark.parametrize(
    "arrays",
    [
        dict(obs=OBS, acts=ACTS),
        dict(observations=OBS.astype(float), actions=ACTS[:, None].astype(float)),
        dict(Obs=OBS.transpose(0, 3, 1, 2), Actions=ACTS.astype(np.uint8)),
        dict(obs=OBS[:, None], acts=ACTS, infos=np.array([{}] * len(ACTS))),
        dict(obs=OBS[:-1], next_obs=OBS[1:], acts=ACTS),
        {"obs.image": OBS, "obs.direction": OBS[:, 0, 0, 0], "obs.mission": ["go"] * len(OBS), "acts": ACTS},
    ],
)
def test_plain_npz(arrays):
    np.savez("demo", **arrays)
    assert_source_equals("demo.npz")


def test_plain_npz_without_final_observations():
    """The placeholder is flagged, and stays flagged in the native format."""
    dones = np.concatenate([np.arange(len(episode)) == len(episode) - 1 for episode in EPISODES])
    obs = np.concatenate([episode.obs[:-1] for episode in EPISODES])
    np.savez("demo", obs=obs, acts=np.concatenate([episode.acts for episode in EPISODES]), dones=dones)
    assert_source_equals("demo.npz", EPISODES, has_final_obs=False)
    native_path = pg.save_demonstrations("native.npz", pg.load_demonstrations("demo.npz"))
    assert_source_equals(native_path, EPISODES, has_final_obs=False)


def test_action_key_selects_the_action_array():
    np.savez("demo", obs=OBS, commands=ACTS, actions=ACTS[::-1])
    (episode,) = pg.load_demonstrations("demo.npz", action_key="commands")
    np.testing.assert_array_equal(episode.acts, ACTS)
    with pytest.raises(ValueError, match=r"no array 'torques'.*--action-key.*'commands'"):
        pg.load_demonstrations("demo.npz", action_key="torques")


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 1, 0], (False, True)), ([0, 0, 1], (True, True)), ([1, 0, 0, 0], (False, False)), ([0.1, 0.2, 0.3], (None, None))],
)
def test_success_column(values, expected):
    """The info of reset() is not a step, and a fraction is not a flag."""
    (episode,) = pg.load_demonstrations(dict(obs=[1, 2, 3, 4], acts=[0, 1, 0], lengths=[3], success=values))
    assert (episode.success, episode.any_step_success) == expected


@pytest.mark.parametrize(
    "source", ["My Demos/First one.NPZ", Path("My Demos/First one.NPZ"), "~/My Demos/First one.NPZ", "My Demos"]
)
def test_path_variants(source, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    pg.save_demonstrations("My Demos/First one.NPZ", EPISODES[:1])
    Path("My Demos/._First one.NPZ").write_bytes(b"macOS metadata")
    assert_source_equals(source)


def test_bundled_id_is_not_shadowed_by_unrelated_directory():
    expected_length = len(pg.load_demonstrations("MountainCar-v0")[0])
    Path("MountainCar-v0").mkdir()
    assert len(pg.load_demonstrations("MountainCar-v0")[0]) == expected_length
    pg.save_demonstrations("MountainCar-v0/demo.npz", EPISODES[:1])
    assert_source_equals("MountainCar-v0")


def test_imitation_trajectories():
    trajectories = [TrajectoryWithRew(e.obs, e.acts, np.array([{"success": True}] * len(e)), True, e.rews) for e in EPISODES]
    serialize.save("dataset", trajectories)
    for source in (trajectories, "dataset", serialize.load("dataset")):
        assert_source_equals(source, EPISODES)
    episode = pg.load_demonstrations("dataset")[3]
    assert episode.rews.tolist() == EPISODES[3].rews.tolist()
    assert episode.success is True


@pytest.mark.parametrize("episode_count", [1, 3])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_imitation_legacy_npz(episode_count):
    """imitation no longer writes this format, so its own reader verifies the test's file."""
    episodes = EPISODES[:episode_count]
    arrays = {name: np.concatenate([getattr(episode, name) for episode in episodes]) for name in ("obs", "acts")}
    indices = np.cumsum([len(episode) for episode in episodes[:-1]])
    np.savez("legacy", **arrays, infos=np.array([{}] * len(arrays["acts"])), terminal=[True] * episode_count, indices=indices)
    assert_source_equals(serialize.load("legacy.npz"), episodes)
    assert_source_equals("legacy.npz", episodes)


def test_imitation_bc_trains_on_loaded_episodes():
    (episode,), env = pg.load_demonstrations("MountainCar-v0"), gym.make("MountainCar-v0")
    trainer = BC(
        observation_space=env.observation_space,
        action_space=env.action_space,
        demonstrations=[Trajectory(episode.obs, episode.acts, None, episode.terminal)],
        rng=np.random.default_rng(0),
        optimizer_kwargs=dict(lr=0.01),
    )
    trainer.train(n_epochs=80, progress_bar=False)
    assert (trainer.policy.predict(episode.obs[:-1], deterministic=True)[0] == episode.acts).mean() > 0.85


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_sources(data_format, minari_root):
    dataset = write_minari_dataset(ENV, [episode.acts for episode in EPISODES], data_format)
    directory = minari_root / "test/data-v0"
    for source in (dataset, list(dataset), "test/data-v0", directory, directory / "data", minari_root):
        assert_source_equals(source, EPISODES)


def test_minari_text_observations(minari_root):
    """The HDF5 file can be passed directly while its metadata is beside it. Alone, it is rejected instead of losing keys."""
    env = gym.make(ENV_ID)
    space = spaces.Dict({**env.observation_space, "mission": spaces.Text(99, charset="abcdefghijklmnopqrstuvwxyz ")})
    dataset = write_minari_dataset(gym.wrappers.TransformObservation(env, lambda obs: obs, space), [ACTS])
    hdf5_path = minari_root / "test/data-v0/data/main_data.hdf5"
    for source in (dataset, hdf5_path):
        assert_source_equals(source)
        assert pg.load_demonstrations(source)[0].mission == "use the key to open the door and then get to the goal"
    with pytest.raises(ValueError, match="whole Minari dataset"):
        pg.load_demonstrations(shutil.copy(hdf5_path, "copy.hdf5"))


class SuccessAtSecondStep(RandomObservationEnv):
    def reset(self, seed=None, options=None):
        return super().reset(seed=seed)[0], {"success": False}

    def step(self, action):
        return *super().step(action)[:4], {"success": self.step_count == 2}


def test_minari_success_flags(minari_root):
    """Minari stores T + 1 infos."""
    dataset = write_minari_dataset(SuccessAtSecondStep(), [[0, 1], [0, 1, 2]], record_infos=True)
    for source in (dataset, shutil.copy(minari_root / "test/data-v0/data/main_data.hdf5", "copy.hdf5")):
        flags = [(episode.success, episode.any_step_success) for episode in pg.load_demonstrations(source)]
        assert flags == [(True, True), (False, True)]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minari_nested_spaces(data_format, minari_root):
    space = spaces.Dict(arm=spaces.Dict(joints=VECTOR_SPACE), pair=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1, (2,))]))
    env = RandomObservationEnv(space, spaces.Dict(move=spaces.Discrete(3), grip=spaces.Discrete(2)))
    actions = [dict(move=move, grip=0) for move in (2, 1, 0, 1, 2)]
    observations = [env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)]
    dataset = write_minari_dataset(env, [actions], data_format)

    (episode,) = pg.load_demonstrations(dataset, action_key="move")
    expected = {f"pair.{index}": [obs["pair"][index] for obs in observations] for index in (0, 1)}
    np.testing.assert_equal(episode.obs, expected | {"arm.joints": [obs["arm"]["joints"] for obs in observations]})
    assert episode.acts.tolist() == [2, 1, 0, 1, 2]
    assert pg.load_demonstrations(dataset, ["pair"], "move")[0].obs_keys == ("pair.0", "pair.1")
    with pytest.raises(ValueError, match="--action-key"):
        pg.load_demonstrations(dataset)


def test_minari_metadata_without_spaces_is_rejected(minari_root):
    """Minari would import and call the entry point that the file names."""
    write_minari_dataset(ENV, [ACTS])
    metadata_path = minari_root / "test/data-v0/data/metadata.json"
    metadata_path.write_text(json.dumps({**json.loads(metadata_path.read_text()), "observation_space": None}))
    with pytest.raises(ValueError, match="lacks the spaces"):
        pg.load_demonstrations("test/data-v0")


def test_minari_remote_id_error_has_download_command(minari_root):
    with pytest.raises(FileNotFoundError, match="minari download D4RL/door/human-v2"):
        pg.load_demonstrations("D4RL/door/human-v2")


def test_mixed_formats_in_list_or_directory():
    pg.save_demonstrations("all/a.npz", EPISODES[:2])
    serialize.save("all/b", [Trajectory(EPISODES[2].obs, EPISODES[2].acts, None, True)])
    assert_source_equals("all", EPISODES[:3])
    assert_source_equals(["all/a.npz", Path("all/b"), dict(obs=EPISODES[3].obs, acts=EPISODES[3].acts)], EPISODES[:4])


class CreatesFileWhenUnpickled:
    def __reduce__(self):
        return open, ("unpickled", "w")


def encode_npz(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


VALID_NPZ = encode_npz(obs=np.zeros((4, 3)), acts=[0, 1, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such demonstration"),
        (b"", "empty"),
        (VALID_NPZ[:-40], "damaged"),
        (VALID_NPZ[:200] + b"x" * 20 + VALID_NPZ[220:], "damaged"),
        (pickle.dumps(CreatesFileWhenUnpickled()), "pickles are never loaded"),
        (encode_npz(obs=np.array([CreatesFileWhenUnpickled()]), acts=[0]), "pickles are never loaded"),
        (encode_npz(states=np.zeros((4, 3)), acts=[0, 1, 2]), "no observations.*--obs-keys"),
        (encode_npz(obs=np.zeros((4, 3)), moves=[0, 1, 2]), "no actions.*--action-key"),
        (encode_npz(obs=np.zeros((4, 3)), observations=np.ones((4, 3)), acts=[0, 1, 2]), "ambiguous which"),
        (encode_npz(obs=np.zeros((0, 3)), acts=[]), "no steps"),
        (encode_npz(obs=np.zeros((9, 3)), acts=[0, 1, 2]), "9 observations for 3 actions"),
        (encode_npz(obs=np.full((4, 3), np.nan), acts=[0, 1, 2]), "NaN"),
        (encode_npz(obs=np.zeros((4, 5)), acts=[0, 1, 2]), r"\(5,\).*\(3,\)"),
        (encode_npz(obs=np.full((4, 3), 50.0), acts=[0, 1, 2]), "before any normalization"),
        (encode_npz(obs=np.zeros((4, 3)), acts=[0, 1, 3]), r"0 to 3.*Discrete\(3\)"),
        (encode_npz(obs=np.zeros((4, 3)), acts=[0, 0.5, 2]), "not integers"),
        (encode_npz(sb3_pgfdc_format=2), "Upgrade"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_reported_before_training(content, message):
    if content is not None:
        Path("my demo.npz").write_bytes(content)
    model = make_small_model(pg.VecPGfDC(make_test_vec_env(RandomObservationEnv), demos="my demo.npz"))
    with pytest.raises((ValueError, FileNotFoundError), match=f"my demo.npz.*{message}"):
        model.learn(16, pg.IntrinsicRewardCallback())
    assert model.num_timesteps == 0
    assert not Path("unpickled").exists()


def test_npz_size_limit_is_checked_before_decompression():
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("obs.npy", b"not an array")
        archive.infolist()[0].file_size = 5 * 2**30
    with pytest.raises(ValueError, match=r"huge\.npz.*5\.0 GiB.*limit is 4"):
        pg.load_demonstrations("huge.npz")


def test_missing_dependency_error_has_install_command(monkeypatch):
    serialize.save("dataset", [Trajectory(OBS, ACTS, None, True)])
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(ImportError, match="pip install datasets"):
        pg.load_demonstrations("dataset")
