"""Definitions of the files in ``b52626b/``, shared by ``generate.py`` and the tests. Only the public API is used."""

from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

import sb3_pgfdc as pg
from tests.released import envs

CHAIN_ID = f"{envs.__name__}:ReleasedChain-v0"


class RunCase(NamedTuple):
    """A run of ``sb3-pgfdc train``. ``flags`` are needed again to resume it."""

    env_id: str
    total_timesteps: int
    demo_seed: int = 0
    flags: tuple[str, ...] = ()


class PolicyCase(NamedTuple):
    """A model that was trained on ``ChainEnv`` under ``VecPGfDCPlus``."""

    policy_name: str
    algorithm: type
    observation_type: str
    is_continuous: bool = False


RUN_CASES = {
    "pick": RunCase(f"{envs.__name__}:ReleasedPick-v0", 1200),
    "push": RunCase(f"{envs.__name__}:ReleasedPush-v0", 4800, demo_seed=1),
    "maze": RunCase(f"{envs.__name__}:ReleasedMaze-v0", 2400),
    "map": RunCase("BabyAI-GoToLocal-v0", 500, demo_seed=3),
    "table": RunCase(CHAIN_ID, 200, flags=("--env-kwargs", "observation_type:'discrete'")),
    "normalized": RunCase(CHAIN_ID, 200),
}
POLICY_CASES = {
    "AutoPolicy": PolicyCase("AutoPolicy", PPO, "dict"),
    "AutoPolicy-image": PolicyCase("AutoPolicy", PPO, "image"),
    "AutoLstmPolicy": PolicyCase("AutoLstmPolicy", RecurrentPPO, "vector", is_continuous=True),
    "AutoDQNPolicy": PolicyCase("AutoDQNPolicy", DQN, "dict"),
    "AutoQRDQNPolicy": PolicyCase("AutoQRDQNPolicy", QRDQN, "vector"),
    "AutoSACPolicy": PolicyCase("AutoSACPolicy", SAC, "dict", is_continuous=True),
    "AutoTQCPolicy": PolicyCase("AutoTQCPolicy", TQC, "vector", is_continuous=True),
    "AutoTD3Policy": PolicyCase("AutoTD3Policy", TD3, "vector", is_continuous=True),
    "AutoCrossQPolicy": PolicyCase("AutoCrossQPolicy", CrossQ, "vector", is_continuous=True),
    "GridPolicy": PolicyCase("GridPolicy", PPO, "grid"),
    "TablePolicy": PolicyCase("TablePolicy", DQN, "discrete"),
}
FEATURE_REWARD_NAMES = ("CRW", "Disagreement", "E3B", "ICM", "NGU", "PseudoCounts", "RE3", "RIDE", "RND")
# One model is stored for each observation type, since each type has its own encoder.
REWARD_CASES = {
    "vector": (*FEATURE_REWARD_NAMES, "Discriminator", "Effects", "Milestones", "Novelty"),
    "dict": ("RND",),
    "image": ("ICM",),
}


def make_chain_vec_env(observation_type, is_continuous=False):
    return make_vec_env(CHAIN_ID, 2, seed=0, env_kwargs=dict(observation_type=observation_type, is_continuous=is_continuous))


def get_chain_demo_name(observation_type, is_continuous=False):
    return f"chain-{observation_type}{'-continuous' * is_continuous}.npz"


def make_reward(name):
    kwargs = dict(learn_every=8, n_updates=1, batch_size=8, buffer_size=64)
    if name in FEATURE_REWARD_NAMES:
        return getattr(pg, name)(features=4, **kwargs)
    return getattr(pg, name)(**kwargs if name == "Discriminator" else {})


def collect_agent_actions(agent, n_episodes=3):
    """Concatenate the actions of ``agent`` in the episodes with seeds 0 to ``n_episodes - 1``."""
    actions = []
    with agent.make_env() as env:
        for seed in range(n_episodes):
            agent.reset()
            obs, done = env.reset(seed=seed)[0], False
            while not done:
                actions.append(agent.predict(obs))
                obs, _, terminated, truncated, _ = env.step(actions[-1])
                done = terminated or truncated
    return np.array(actions)


@th.no_grad()
def compute_policy_outputs(model, obs):
    """Return real-valued outputs, which reveal a changed weight that a discrete action would hide."""
    if isinstance(model.action_space, spaces.Box):
        return model.predict(obs, deterministic=True)[0]
    model.policy.set_training_mode(False)
    obs_tensor = model.policy.obs_to_tensor(obs)[0]
    if isinstance(model, DQN):
        return model.q_net(obs_tensor).numpy()
    if isinstance(model, QRDQN):
        return model.quantile_net(obs_tensor).numpy()
    logits = model.policy.get_distribution(obs_tensor).distribution.logits
    return th.cat([logits, model.policy.predict_values(obs_tensor)], 1).numpy()


@th.no_grad()
def compute_reward_scores(reward, demo):
    """Score the steps of ``demo``, and then steps that training never produced, as if both environments had taken them."""

    def repeat_row(array, index, offset=0):
        if isinstance(array, dict):
            return {key: repeat_row(value, index, offset) for key, value in array.items()}
        return array[[index, index]] + (offset if array.dtype.kind == "f" else 0)

    scores = []
    for action, offset in ((1, 0), (0, 1.5)):
        for index in range(len(demo)):
            dones = np.full(2, index == len(demo) - 1)
            obs, next_obs = repeat_row(demo.obs, index, offset), repeat_row(demo.obs, index + 1, offset)
            batch = pg.Transitions(obs, np.full(2, action), next_obs, dones.astype(float), dones, dones, dones)
            scores.append(reward.score(batch).tolist())
    return np.array(scores)
