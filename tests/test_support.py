"""Support for each reward with each algorithm, observation space, action space and wrapper order."""

import gc
import tracemalloc
from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage

import sb3_pgfdc as pg
from sb3_pgfdc.common.transitions import get_leaves, map_obs
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline, iter_vec_wrappers
from tests.utils import (
    CONTINUOUS_ALGORITHMS,
    OFF_POLICY_ALGORITHMS,
    ON_POLICY_ALGORITHMS,
    VECTOR_SPACE,
    WRAPPER_FACTORIES,
    RandomObservationEnv,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
    train_model,
)

pytestmark = pytest.mark.usefixtures("short_pretraining")

IMAGE_SPACE = spaces.Box(0, 255, (40, 36, 3), np.uint8)
ALGORITHMS = {algorithm.__name__: algorithm for algorithm in ON_POLICY_ALGORITHMS + OFF_POLICY_ALGORITHMS}
OBSERVATION_SPACES = {
    "vector": VECTOR_SPACE,
    "unbounded": spaces.Box(-np.inf, np.inf, (4,), np.float64),
    "matrix": spaces.Box(-5, 5, (2, 3)),
    "grid": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "channels_last": IMAGE_SPACE,
    "channels_first": spaces.Box(0, 255, (1, 36, 40), np.uint8),
    "discrete": spaces.Discrete(6),
    "multidiscrete": spaces.MultiDiscrete([3, 4]),
    "multibinary": spaces.MultiBinary(4),
    "dict": spaces.Dict({"image": IMAGE_SPACE, "index": spaces.Discrete(3), "vector": VECTOR_SPACE}),
}
ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "vector": VECTOR_SPACE,
    "matrix": spaces.Box(-2, 2, (2, 2)),
    "multidiscrete": spaces.MultiDiscrete([2, 3]),
    "multibinary": spaces.MultiBinary(3),
}
# SB3's wrappers, each with the observation types on which it is tested.
SB3_WRAPPERS = {
    "normalize": (partial(VecNormalize, norm_reward=False), ("vector", "unbounded", "matrix")),
    "stack_vectors": (partial(VecFrameStack, n_stack=3), ("vector", "unbounded", "matrix")),
    "stack_images": (partial(VecFrameStack, n_stack=2), ("channels_last", "channels_first")),
    "transpose": (VecTransposeImage, ("channels_last", "dict")),
}
WRAPPER_ORDERS = ["none", *(f"{side}:{name}" for side in ("inner", "outer") for name in SB3_WRAPPERS)]


def is_valid_combination(algorithm_name, observation_type, action_type, wrapper_order):
    algorithm = ALGORITHMS[algorithm_name]
    if algorithm in CONTINUOUS_ALGORITHMS and not isinstance(ACTION_SPACES[action_type], spaces.Box):
        return False
    if algorithm in (DQN, QRDQN, MaskablePPO) and action_type != "discrete":
        return False
    if algorithm is RecurrentPPO and (observation_type == "multidiscrete" or action_type == "multibinary"):
        return False  # sb3-contrib 2.9.2 raises on these without any wrapper.
    if algorithm in OFF_POLICY_ALGORITHMS and wrapper_order == "inner:normalize":
        return False  # The replay buffer would lose the bonus, so the reward wrapper raises ValueError.
    return wrapper_order == "none" or observation_type in SB3_WRAPPERS[wrapper_order.partition(":")[2]][1]


def select_pairwise_cases(cases):
    """Greedily select cases until they contain each pair of values that occurs together in any case."""
    pair_indices = {}
    pairs = np.array(
        [[pair_indices.setdefault(pair, len(pair_indices)) for pair in combinations(enumerate(case), 2)] for case in cases]
    )
    is_uncovered, selected_cases = np.ones(len(pair_indices), bool), []
    while is_uncovered.any():
        best_index = is_uncovered[pairs].sum(1).argmax()
        is_uncovered[pairs[best_index]] = False
        selected_cases.append(cases[best_index])
    return selected_cases


SUPPORT_CASES = select_pairwise_cases(
    [
        case
        for case in product(WRAPPER_FACTORIES, ALGORITHMS, OBSERVATION_SPACES, ACTION_SPACES, WRAPPER_ORDERS)
        if is_valid_combination(*case[1:])
    ]
)


def record_score(score, recorded_scores, batch):
    result = score(batch)
    recorded_scores.append(np.asarray(result, np.float32))
    return result


def assert_buffer_holds_bonus(name, algorithm=PPO, inner=None, outer=None, n_envs=2, vec_env_cls=None, **env_kwargs):
    """The env reward is 0, so the algorithm's buffer must hold exactly the weighted sum of the rewards' scores."""
    env_kwargs["repeat_episodes"] = name == "milestones"  # Its score is 0 unless demonstrated events recur.
    env = make_test_vec_env(RandomObservationEnv, n_envs, vec_env_cls, **env_kwargs)
    env = WRAPPER_FACTORIES[name](inner(env) if inner else env, collect_random_episode(RandomObservationEnv(**env_kwargs)))
    scores_by_weight = {}
    for wrapper in iter_vec_wrappers(env):
        if isinstance(wrapper, pg.VecIntrinsicReward):
            wrapper.safe_endings = wrapper.replay_demos = False
            for reward in wrapper.rewards:
                reward.uses_auto_weight, reward.weight = False, len(scores_by_weight) + 1
                reward.score = partial(record_score, reward.score, scores_by_weight.setdefault(reward.weight, []))

    model = train_model(outer(env) if outer else env, 32, algorithm)
    model.env.close()

    expected = sum(weight * np.concatenate(scores).reshape(-1, n_envs) for weight, scores in scores_by_weight.items())
    assert expected.max() > 0
    if algorithm in OFF_POLICY_ALGORITHMS:
        assert model.replay_buffer.rewards[: len(expected)] == pytest.approx(expected, rel=1e-5)
    else:
        assert np.asarray(model.rollout_buffer.rewards) == pytest.approx(expected[-model.n_steps :], rel=1e-5)


@pytest.mark.parametrize(("name", "algorithm_name", "observation_type", "action_type", "wrapper_order"), SUPPORT_CASES)
def test_support_pairwise(name, algorithm_name, observation_type, action_type, wrapper_order):
    side, _, wrapper_name = wrapper_order.partition(":")
    assert_buffer_holds_bonus(
        name,
        ALGORITHMS[algorithm_name],
        observation_space=OBSERVATION_SPACES[observation_type],
        action_space=ACTION_SPACES[action_type],
        **({side: SB3_WRAPPERS[wrapper_name][0]} if wrapper_name else {}),
    )


def test_support_cases_pair_each_reward_with_every_value():
    for axis, values in enumerate((ALGORITHMS, OBSERVATION_SPACES, ACTION_SPACES, WRAPPER_ORDERS), 1):
        assert {(case[0], case[axis]) for case in SUPPORT_CASES} == set(product(WRAPPER_FACTORIES, values))


@pytest.mark.parametrize("name", WRAPPER_FACTORIES)
def test_support_single_env_off_policy_with_reward_normalization(name):
    assert_buffer_holds_bonus(name, DQN, outer=VecNormalize, n_envs=1)


@pytest.mark.slow
def test_support_stacked_reward_wrappers_with_subprocesses():
    def wrap_with_other_rewards(env):
        for name in ("rnd", "crw", "pgfdc"):
            env = WRAPPER_FACTORIES[name](env, collect_random_episode(RandomObservationEnv()))
        return env

    assert_buffer_holds_bonus("plus", inner=wrap_with_other_rewards, vec_env_cls=SubprocVecEnv)


@pytest.mark.parametrize(
    ("space", "wrap_env"),
    [
        (VECTOR_SPACE, lambda venv: VecFrameStack(VecNormalize(venv, training=False, clip_obs=0.5), 3)),
        (VECTOR_SPACE, lambda venv: VecNormalize(VecFrameStack(VecFrameStack(venv, 2), 2), training=False)),
        (IMAGE_SPACE, lambda venv: VecTransposeImage(VecFrameStack(venv, 4))),
        (spaces.Dict({"a": IMAGE_SPACE, "b": VECTOR_SPACE}), lambda venv: VecFrameStack(VecTransposeImage(venv), 2)),
    ],
)
def test_pipeline_matches_sb3_wrappers(space, wrap_env):
    """A demonstration reaches the policy as the same steps of the agent would, and the transformation is invertible."""
    env = wrap_env(make_test_vec_env(RandomObservationEnv, 1, observation_space=space))
    episode, pipeline = collect_random_episode(RandomObservationEnv(space), 4), ObservationPipeline(env)
    for step in range(5):
        policy_obs = env.step(np.zeros(1, int))[0] if step else env.reset()
        indices = np.array([step])
        demo_obs = pipeline.transform_histories(*pipeline.gather_histories(episode.obs, indices, indices))
        map_obs(np.testing.assert_allclose, demo_obs, policy_obs)
        for actual, expected in zip(get_leaves(pipeline.get_raw_obs(policy_obs)), get_leaves(episode.obs), strict=True):
            assert actual[0] == pytest.approx(expected[step], abs=1e-5)


class MemoryUsageCallback(BaseCallback):
    """Records the traced memory at two timesteps, both of which end an episode."""

    def _init_callback(self):
        self.byte_counts = []

    def _on_step(self):
        if self.num_timesteps in (640, 6400):
            gc.collect()
            self.byte_counts.append(tracemalloc.get_traced_memory()[0])
        return True


@pytest.mark.slow
@pytest.mark.parametrize("space", [VECTOR_SPACE, IMAGE_SPACE], ids=["vector", "image"])
def test_memory_usage_is_bounded(space, monkeypatch):
    """Ten times as many steps take less than 400 kB more."""
    monkeypatch.setattr("sb3_pgfdc.common.transitions.MAX_BUFFER_BYTES", 2**20)
    demo, schedule = collect_random_episode(RandomObservationEnv(space)), dict(learn_every=256, n_updates=1, batch_size=4)
    env = pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv, 64, observation_space=space, terminal_reward=1), demos=demo)
    env = pg.VecCRW(pg.VecRND(pg.VecPGfDC(env, demos=demo, **schedule), **schedule), **schedule)
    model = make_small_model(env, n_steps=4, batch_size=256).learn(1024, pg.IntrinsicRewardCallback())

    memory_callback = MemoryUsageCallback()
    tracemalloc.start()
    model.learn(6400, [pg.IntrinsicRewardCallback(), memory_callback])
    tracemalloc.stop()

    early_bytes, late_bytes = memory_callback.byte_counts
    assert late_bytes - early_bytes < 400_000
