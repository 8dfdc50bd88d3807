"""The paper's tasks, the solver, the compiled view and the MiniGrid adapter."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as check_gymnasium_env
from minigrid.envs import EmptyEnv
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper, PositionBonus
from rl_zoo3.gym_patches import PatchedTimeLimit
from stable_baselines3.common.env_checker import check_env as check_sb3_env
from stable_baselines3.common.monitor import Monitor

import sb3_pgfdc as pg
from benchmarks.demonstrations import record_demonstration
from sb3_pgfdc.common.resources import get_bundled_demo_paths
from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import adapt, make_env
from sb3_pgfdc.envs.minigrid import TASKS
from sb3_pgfdc.envs.minigrid.solver import solve_episode
from sb3_pgfdc.envs.registry import get_adapter, render_observations

SOLVER_TASKS = "BlockedUnlockPickup FourRooms GoToDoor-6x6 LockedRoom MemoryS7 RedBlueDoors-6x6 UnlockPickup Fetch-6x6-N2"
# The WFC tasks cannot be reset, because MiniGrid's wheel omits their pattern images.
STOCK_TASKS = [
    name for name, spec in gym.registry.items() if str(spec.entry_point).startswith("minigrid.") and "WFC" not in name
]
ACTION_PROBABILITIES = [0.15, 0.1, 0.4, 0.13, 0.05, 0.16, 0.01]


@pytest.mark.filterwarnings("ignore:.*resolution for an image")
@pytest.mark.parametrize("task", TASKS)
def test_tasks_pass_env_checkers(task, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_gymnasium_env(gym.make(f"MiniGrid-{task}").unwrapped)
    check_sb3_env(gym.make(f"MiniGrid-{task}"))


@pytest.mark.parametrize(
    ("task", "n_actions", "time_limit"), [("GridWorld", 3, 192), ("KeyWorld", 5, 1960), ("FourRoomMaze", 3, 1536)]
)
def test_tasks_match_paper(task, n_actions, time_limit):
    env = gym.make(f"MiniGrid-{task}")
    assert env.action_space.n == n_actions
    assert len(collect_episode(env, lambda obs: 0, 0)) == time_limit


@pytest.mark.parametrize("task", ["KeyWorld", "FourRoomMaze"])
def test_tasks_need_exploration(task):
    """The solution is long, and a uniform policy succeeds in fewer than a tenth of the episodes."""
    env, rng = gym.make(f"MiniGrid-{task}").unwrapped, np.random.default_rng(0)
    assert len(solve_episode(env, 0)) >= 40
    success_count = 0
    for _ in range(40):
        env.reset(seed=0)
        actions = rng.integers(env.action_space.n, size=env.max_steps).tolist()
        success_count += any(env.step(action)[2] for action in actions)
    assert success_count < 4


def test_tasks_random_key_world_equals_door_key():
    env, stock_env = gym.make("MiniGrid-RandomKeyWorld"), gym.make("MiniGrid-DoorKey-8x8-v0", size=14)
    for seed in range(5):
        np.testing.assert_array_equal(env.reset(seed=seed)[0], stock_env.reset(seed=seed)[0]["image"])
        assert env.unwrapped.hash() == stock_env.unwrapped.hash()


@pytest.mark.parametrize("task", get_bundled_demo_paths())
def test_solver_reproduces_bundled_demos(task):
    (bundled,), regenerated = pg.load_demonstrations(task), record_demonstration("solver", task, 0)
    np.testing.assert_array_equal(bundled.acts, regenerated.acts)
    assert np.allclose(bundled.obs, regenerated.obs)
    assert bundled.terminal


@pytest.mark.parametrize("task", SOLVER_TASKS.split())
def test_solver_solves_stock_tasks(task):
    env = make_env(f"MiniGrid-{task}-v0")
    for seed in range(2):
        assert collect_episode(env, solve_episode(env, seed), seed).rews[-1] > 0


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize("task", STOCK_TASKS)
def test_view_equals_stock_view(task):
    stock_env, env, rng = gym.make(task), pg.MiniGridView(gym.make(task)), np.random.default_rng(0)
    for seed in (1, 2):
        assert stock_env.reset(seed=seed)[0]["image"].tobytes() == env.reset(seed=seed)[0].tobytes()
        for action in rng.choice(7, 50, p=ACTION_PROBABILITIES) % env.action_space.n:
            (obs, *expected), (image, *actual) = stock_env.step(action)[:4], env.step(action)[:4]
            assert (image.tobytes(), image.dtype, actual) == (obs["image"].tobytes(), obs["image"].dtype, expected)
            if any(actual[1:]):
                break


def test_view_equals_stock_view_along_solution():
    """The solution opens boxes and doors, which random actions rarely do."""
    task = "MiniGrid-ObstructedMaze-2Dlhb-v1"
    actions = solve_episode(make_env(task), 3)
    expected = collect_episode(gym.make(task), actions, 3).obs["image"]
    np.testing.assert_array_equal(collect_episode(make_env(task), actions, 3).obs, expected)


def test_view_keeps_custom_gen_obs():
    class ConstantViewEnv(EmptyEnv):
        def gen_obs(self):
            return {**MiniGridEnv.gen_obs(self), "image": np.full((7, 7, 3), 9, np.uint8)}

    assert (pg.MiniGridView(ConstantViewEnv()).reset()[0] == 9).all()


@pytest.mark.parametrize(
    ("task", "algo", "policy", "expected"),
    [
        ("MiniGrid-KeyWorld", "ppo", None, "map"),
        ("MiniGrid-Fetch-5x5-N2-v0", "ppo", None, "missions"),
        ("MiniGrid-KeyWorld", "ppo", "route", "minigrid"),
        ("MiniGrid-KeyWorld", "dqn", None, "minigrid"),
        ("MiniGrid-KeyWorld", "ppo", "general", None),
    ],
)
def test_adapter_selects_preset(task, algo, policy, expected):
    env = make_env(task)
    assert get_adapter(env).select_preset(env, algo, policy) == expected


def test_adapter_distinguishes_full_grid_from_view():
    """A full 7x7 grid has the same space as the partial view."""
    env = adapt(ImgObsWrapper(FullyObsWrapper(EmptyEnv(size=7))))
    assert env.observation_space.shape == (7, 7, 3)
    assert get_adapter(env).select_preset(env, "ppo") is None
    with pytest.raises(ValueError, match="policy='route'"):
        get_adapter(env).select_preset(env, "ppo", "route")


def test_adapter_success_rule():
    """Reaching the goal is a success. Lava also terminates the episode, and is a failure."""
    env = Monitor(pg.MiniGridMap(PatchedTimeLimit(make_env("MiniGrid-DistShift1-v0"), 100)))
    is_success = get_adapter(env).get_success_rule(env)
    goal_episode, lava_episode = (collect_episode(env, actions, 0) for actions in (solve_episode(env, 0), [2, 2]))
    assert lava_episode.terminal
    assert is_success(EpisodeOutcome.from_rewards(goal_episode.rews, goal_episode.terminal))
    assert not is_success(EpisodeOutcome.from_rewards(lava_episode.rews, lava_episode.terminal))


class DistractorEnv(EmptyEnv):
    """Terminates at once with a small positive reward."""

    def step(self, action):
        obs, _, _, truncated, info = super().step(action)
        return obs, 0.1, True, truncated, info


@pytest.mark.parametrize(
    "env_factory",
    [DistractorEnv, lambda: PositionBonus(EmptyEnv()), lambda: gym.wrappers.TransformReward(EmptyEnv(), lambda r: r + 1)],
)
def test_adapter_has_no_success_rule_for_modified_rewards(env_factory):
    env = adapt(env_factory())
    assert get_adapter(env).get_success_rule(env) is None


def test_adapter_renders_only_grids():
    env = FullyObsWrapper(EmptyEnv(size=5, highlight=False))
    grid = env.reset(seed=0)[0]["image"]
    (image,) = render_observations(grid[None], 160)
    np.testing.assert_array_equal(image, env.unwrapped.get_frame(highlight=False, tile_size=32))
    assert render_observations(np.full((1, 5, 5, 3), 200, np.uint8), 160) is None
