"""Env construction: wrapper specs, adapters and nested Dict observations."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from rl_zoo3.utils import get_wrapper_class

import sb3_pgfdc as pg
from sb3_pgfdc.envs.adapter import EnvAdapter
from sb3_pgfdc.envs.make import make_env, parse_wrapper, parse_wrappers
from sb3_pgfdc.envs.registry import ADAPTERS, get_adapter

RESHAPE = "gymnasium.wrappers.ReshapeObservation"
POSITION_SPACE = spaces.Box(0, 3, (1,), np.float32)


class NestedEnv(gym.Env):
    """Action 1 moves towards the goal at position 3, and action 0 stays."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        achieved_goal=POSITION_SPACE,
        desired_goal=POSITION_SPACE,
        observation=spaces.Dict(
            arm=spaces.Dict(position=POSITION_SPACE), sensors=spaces.Tuple([spaces.Discrete(4), POSITION_SPACE])
        ),
    )

    def get_obs(self):
        position = np.array([self.position], np.float32)
        observation = {"arm": {"position": position}, "sensors": (self.position, 3 - position)}
        return {"achieved_goal": position, "desired_goal": np.array([3], np.float32), "observation": observation}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1).astype(float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return self.get_obs(), {}

    def step(self, action):
        self.position += int(action)
        return self.get_obs(), float(self.position == 3), self.position == 3, False, {}


def make_nested_env():
    return gym.wrappers.TimeLimit(NestedEnv(), 10)


@pytest.mark.parametrize(
    "spec",
    [
        f"{RESHAPE}(shape=(2, 2))",
        "gymnasium.wrappers:ReshapeObservation(shape=(2, 2))",
        f"{{'{RESHAPE}': {{'shape': (2, 2)}}}}",
        {RESHAPE: {"shape": (2, 2)}},
        {gym.wrappers.ReshapeObservation: {"shape": (2, 2)}},
    ],
)
def test_wrapper_spec_passes_arguments(spec):
    """Each form builds the same env here and, once normalized, in RL Zoo."""
    zoo_wrapper = get_wrapper_class({"env_wrapper": parse_wrappers(spec)})
    assert make_env("CartPole-v1", [spec]).reset()[0].shape == (2, 2)
    assert zoo_wrapper(gym.make("CartPole-v1")).reset()[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("module:Class", "module.Class"),
        ("module.Class()", "module.Class"),
        ("module:Class(name='a:b(c)', size=-1)", {"module.Class": {"name": "a:b(c)", "size": -1}}),
        ("{module.Class: {size: 4, flag: true}}", {"module.Class": {"size": 4, "flag": True}}),
    ],
)
def test_wrapper_spec_is_normalized(text, expected):
    assert parse_wrapper(text) == expected


@pytest.mark.parametrize(
    "spec",
    ["a.B(4)", "a.B(size=4", "a.B(size=len('x'))", "a.B(size=1)(flag=2)", "{a.B: 4}", "{a.B: {", {"a.B": {}, "c.D": {}}, 4],
)
def test_wrapper_spec_rejects_invalid_syntax(spec):
    with pytest.raises(ValueError, match="Invalid wrapper"):
        parse_wrapper(spec)


def test_wrapper_spec_reports_missing_argument():
    with pytest.raises(ValueError, match=r"'shape'.*ReshapeObservation\(key=value\)"):
        make_env("CartPole-v1", [RESHAPE])


def test_adapter_registry_accepts_new_family():
    """One entry in the list is enough for an adapter to take effect."""

    class CartPoleAdapter(EnvAdapter):
        def matches_env(self, env):
            return type(env.unwrapped).__name__ == "CartPoleEnv"

        def solve_episode(self, env, seed):
            return [0, 1, 1]

    ADAPTERS.append(CartPoleAdapter())
    try:
        (episode,) = pg.record("CartPole-v1", "demo.npz", "solver", seed=0)
    finally:
        ADAPTERS.pop()
    assert episode.acts.tolist() == [0, 1, 1]
    with pytest.raises(ValueError, match="solver is for MiniGrid"):
        pg.record("CartPole-v1", "other.npz", "solver", seed=0)


def test_adapter_atari_skips_frames_once():
    pytest.importorskip("ale_py")
    env = make_env("ALE/Pong-v5")
    assert pg.adapt(env) is env
    assert get_adapter(env).select_preset(env, "ppo") == "atari"
    obs, _ = env.reset(seed=0)
    initial_frame = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(0)
    assert obs.shape == (84, 84, 1)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - initial_frame == 4


def test_nested_dict_is_flattened():
    env = pg.adapt(make_nested_env())
    env.reset()
    obs = env.step(1)[0]
    expected = {
        "achieved_goal": [1],
        "desired_goal": [3],
        "observation.arm.position": [1],
        "observation.sensors.0": 1,
        "observation.sensors.1": [2],
    }
    np.testing.assert_equal(obs, expected)
    assert env.observation_space.contains(obs)
    assert pg.adapt(env) is env
    assert env.get_wrapper_attr("compute_reward")(np.array([[1], [3]]), np.array([[3], [3]]), {}).tolist() == [0, 1]


def test_nested_dict_rejects_key_collision():
    env = NestedEnv()
    env.observation_space = spaces.Dict({"a": spaces.Dict(b=POSITION_SPACE), "a.b": POSITION_SPACE})
    with pytest.raises(ValueError, match=r"'a\.b'"):
        pg.adapt(env)


@pytest.mark.usefixtures("short_pretraining")
def test_nested_dict_agent_acts_on_raw_observations():
    """Recording, training, saving and prediction all accept the nested env."""
    pg.record(pg.adapt(make_nested_env()), "demo.npz", [1, 1, 1], seed=0)
    pg.make_agent(make_nested_env, demos="demo.npz", seed=0).learn(200, callback=pg.IntrinsicRewardCallback()).save("agent")
    agent, env = pg.load_agent("agent", seed=0), make_nested_env()
    obs, _ = env.reset()
    for _ in range(3):
        obs, reward, *_ = env.step(agent.predict(obs))
    assert reward == 1


@pytest.mark.filterwarnings("ignore")
def test_nested_dict_franka_kitchen():
    pytest.importorskip("gymnasium_robotics")
    env = make_env("FrankaKitchen-v1", tasks_to_complete=["kettle", "light switch"])
    env.reset(seed=0)
    obs, reward, *_ = env.step(np.zeros(env.action_space.shape))
    goal_keys = {f"{goal}.{task}" for goal in ("achieved_goal", "desired_goal") for task in ("kettle", "light switch")}
    assert set(obs) == set(env.observation_space) == {"observation", *goal_keys}
    assert reward == 0
