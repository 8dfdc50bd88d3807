"""Minimal environments, rewards and models shared by the tests."""

import io
import subprocess
import sys
import time
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from torch.utils._pytree import tree_map_only

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode

PROJECT_ROOT = Path(__file__).parent.parent
CLI_EXECUTABLE = Path(sys.executable).with_name("sb3-pgfdc")
VECTOR_SPACE = spaces.Box(-1, 1, (3,))
ON_POLICY_ALGORITHMS = (PPO, A2C, TRPO, RecurrentPPO, MaskablePPO)
OFF_POLICY_ALGORITHMS = (DQN, QRDQN, SAC, TD3, TQC)
CONTINUOUS_ALGORITHMS = (SAC, TD3, TQC)


class RandomObservationEnv(gym.Env):
    """
    Episodes of five steps with random observations.

    :param repeat_episodes: Whether all episodes have the same observations
    :param terminal_reward: Reward of the last step. All other rewards are 0.
    """

    def __init__(self, observation_space=VECTOR_SPACE, action_space=None, repeat_episodes=False, terminal_reward=0):
        self.repeat_episodes = repeat_episodes
        self.terminal_reward = terminal_reward
        self.observation_space = deepcopy(observation_space)
        self.action_space = deepcopy(action_space or spaces.Discrete(3))

    def reset(self, seed=None, options=None):
        if seed is not None or self.repeat_episodes:
            self.observation_space.seed(0 if self.repeat_episodes else seed)
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 5
        return self.observation_space.sample(), self.terminal_reward * terminated, terminated, False, {}

    def action_masks(self):
        return np.ones(self.action_space.n, bool)


class CounterEnv(gym.Env):
    """Observations 0, 1, 2, 3, followed by truncation. Each step returns the integer reward 1."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.state = np.zeros(1, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += 1
        return self.state.copy(), 1, False, self.state[0] == 3, {}


class CorridorEnv(gym.Env):
    """Action 0 terminates the episode if ``lava`` is set, 1 is a no-op, and 2 moves one cell towards the goal."""

    action_space = spaces.Discrete(3)

    def __init__(self, length=3, lava=True, step_reward=0.0, goal_reward=1.0):
        self.length, self.lava, self.step_reward, self.goal_reward = length, lava, step_reward, goal_reward
        self.observation_space = spaces.Discrete(length + 1)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position += int(action == 2)
        is_success = self.position == self.length
        reward = self.goal_reward if is_success else self.step_reward
        return self.position, reward, is_success or bool(self.lava and action == 0), False, {}


class RecordingReward(pg.Reward):
    """Records every scored batch. The score is 1 for action 1, and 0 otherwise."""

    def setup(self, task):
        self.task, self.batches = task, []

    def score(self, batch):
        self.batches.append(batch)
        return batch.acts.reshape(len(batch), -1)[:, 0] == 1

    def get_column(self, name):
        """Concatenate the field ``name`` of all recorded batches."""
        return np.concatenate([getattr(batch, name) for batch in self.batches])


FAST_UPDATE_KWARGS = dict(learn_every=8, n_updates=1, batch_size=8)
EXPLORATION_REWARD_NAMES = ("E3B", "RIDE", "NGU", "RE3", "Disagreement", "PseudoCounts")
WRAPPER_FACTORIES = {
    "discriminator": lambda venv, demos: pg.VecDiscriminator(venv, demos=demos, **FAST_UPDATE_KWARGS),
    "icm": lambda venv, demos: pg.VecICM(venv, **FAST_UPDATE_KWARGS),
    "crw": lambda venv, demos: pg.VecCRW(venv, **FAST_UPDATE_KWARGS),
    "rnd": lambda venv, demos: pg.VecRND(venv, **FAST_UPDATE_KWARGS),
    **{
        name: lambda venv, demos, name=name: getattr(pg, f"Vec{name}")(venv, **FAST_UPDATE_KWARGS)
        for name in EXPLORATION_REWARD_NAMES
    },
    "novelty": lambda venv, demos: pg.VecEpisodicNovelty(venv),
    "milestones": lambda venv, demos: pg.VecMilestones(venv, demos=demos),
    "pgfdc": lambda venv, demos: pg.VecPGfDC(venv, demos=demos, **FAST_UPDATE_KWARGS),
    "plus": lambda venv, demos: pg.VecPGfDCPlus(venv, demos=demos),
}


def make_test_vec_env(env_class, n_envs=2, vec_env_cls=None, **env_kwargs):
    return make_vec_env(lambda: env_class(**env_kwargs), n_envs, seed=0, vec_env_cls=vec_env_cls)


def collect_random_episode(env, n_steps=3, seed=0):
    env.action_space.seed(seed)
    return collect_episode(env, [env.action_space.sample() for _ in range(n_steps)], seed)


def make_small_model(env, algorithm=PPO, policy=None, **kwargs):
    """Create a seeded model with one hidden layer of 16 units, which updates every 8 steps."""
    is_dict = isinstance(env.observation_space, spaces.Dict)
    policy = policy or ("MultiInputPolicy" if is_dict else "MlpPolicy")
    defaults = dict(seed=0, device="cpu", policy_kwargs=dict(net_arch=[16]))
    if algorithm in OFF_POLICY_ALGORITHMS:
        defaults.update(buffer_size=200, learning_starts=16, batch_size=8, train_freq=8)
    else:
        defaults.update(n_steps=8, **({} if algorithm is A2C else {"batch_size": 8}))
    if algorithm in (PPO, MaskablePPO, RecurrentPPO):
        defaults["n_epochs"] = 1
    if algorithm is RecurrentPPO:
        policy = "MultiInputLstmPolicy" if is_dict else "MlpLstmPolicy"
        defaults["policy_kwargs"]["lstm_hidden_size"] = 8
    return algorithm(policy, env, **defaults | kwargs)


def train_model(env, total_timesteps=32, algorithm=PPO, **kwargs):
    return make_small_model(env, algorithm, **kwargs).learn(total_timesteps, callback=pg.IntrinsicRewardCallback())


def load_intrinsic_state(model):
    """Return the checkpointed state of each reward and hook, with tensors as lists so that ``==`` compares them."""
    parts = th.load(io.BytesIO(bytes(model.intrinsic_state)), weights_only=True)["parts"]
    return tree_map_only(th.Tensor, lambda tensor: tensor.tolist(), parts)


def make_transitions(obs, acts, next_obs, done=False, reward=0.0):
    """Create a batch in which ``done`` means terminated, and a terminal step succeeds if ``reward`` is positive."""
    dones = np.broadcast_to(done, len(acts))
    rewards = np.full(len(acts), reward)
    return pg.Transitions(np.asarray(obs), np.asarray(acts), np.asarray(next_obs), rewards, dones, dones, dones & (reward > 0))


def setup_reward(reward, observation_space=VECTOR_SPACE, demos=None, action_space=None):
    """Initialize ``reward`` for one environment on the CPU, with seed 0."""
    th.manual_seed(0)
    action_space = action_space or spaces.Discrete(3)
    reward.setup(pg.Task(observation_space, action_space, 1, demos, th.device("cpu"), np.random.default_rng(0)))
    return reward


def run_python(*args, cwd=None, **kwargs):
    return subprocess.run([sys.executable, *map(str, args)], cwd=cwd, capture_output=True, text=True, **kwargs)


@contextmanager
def start_process(command, **kwargs):
    """Run ``command`` in the background, and terminate it when the context exits."""
    with subprocess.Popen(list(map(str, command)), **kwargs) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(predicate, timeout=60.0):
    """Poll ``predicate`` until it returns a true value, for at most ``timeout`` seconds."""
    deadline = time.monotonic() + timeout
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{predicate} was still false after timeout={timeout} seconds")
        time.sleep(0.05)
