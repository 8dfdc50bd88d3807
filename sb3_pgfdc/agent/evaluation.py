"""Evaluation of an agent on whole episodes, by the task's own reward."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env.base_vec_env import CloudpickleWrapper

from sb3_pgfdc.agent.env_pool import EnvPool
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.metadata import AgentMetadata
from sb3_pgfdc.agent.resolution import DEFAULT_MAX_EPISODE_STEPS
from sb3_pgfdc.agent.wrapper_state import restore_wrapper_state
from sb3_pgfdc.common.success import SUCCESS_KEYS, EpisodeOutcome, OutcomeRecorder
from sb3_pgfdc.common.success_evidence import SuccessReport, assess_success
from sb3_pgfdc.common.transitions import map_obs
from sb3_pgfdc.envs.registry import get_adapter

# Training counts its seeds up from the run's seed, so this offset gives episodes that it did not use.
EVALUATION_SEED = 10**6
SEED_STRIDE = 100
SEED_MODULUS = 2**32
SOLVED_SUCCESS_RATE = 0.9
# A network that has not learned the task runs to the time limit, so it gets fewer episodes than the teacher.
NETWORK_EPISODES = 20
# The length that is assumed for an episode if there is no demonstration.
TYPICAL_EPISODE_STEPS = 200
# In an env without a time limit, an episode is truncated after this multiple of the demonstrations' length, or the minimum.
DEMO_LENGTH_FACTOR, MIN_FALLBACK_LIMIT = 10, 1000
# An evaluation in such an env ends once its truncated episodes have taken this many steps.
MAX_TRUNCATED_STEPS = 30_000
# A difference between two mean returns counts if it exceeds this many standard errors.
SIGNIFICANT_STANDARD_ERRORS = 2

type FrameCallback = Callable[[gym.Env], Any]


@dataclass(frozen=True)
class Evaluation:
    """
    The result of ``evaluate_agent``.

    :param outcomes: One outcome for each episode
    :param report: The success of the episodes, and the evidence for it
    :param assess: ``assess_success`` with the run's demonstrations and criteria
    """

    outcomes: Sequence[EpisodeOutcome]
    report: SuccessReport
    assess: Callable[..., SuccessReport]

    @property
    def returns(self) -> np.ndarray:
        return np.array([outcome.episode_return for outcome in self.outcomes])

    @property
    def lengths(self) -> np.ndarray:
        return np.array([outcome.length for outcome in self.outcomes])

    @property
    def successes(self) -> np.ndarray | None:
        return self.report.successes

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def success_rate(self) -> float | None:
        return self.report.success_rate

    @property
    def score(self) -> tuple[float, float]:
        """A sort key: the success rate, and then the mean return."""
        return self.success_rate or 0.0, self.mean_return

    def replace_outcomes(self, outcomes: Sequence[EpisodeOutcome]) -> Evaluation:
        """Return the evaluation of other ``outcomes`` in the same env."""
        return Evaluation(outcomes, self.assess(outcomes), self.assess)


def pool_evidence(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Reassess evaluations on one env by the evidence of all their episodes, so that they are comparable."""
    all_outcomes = [outcome for evaluation in evaluations for outcome in evaluation.outcomes]
    return [
        Evaluation(
            evaluation.outcomes, evaluation.assess(evaluation.outcomes, previous_outcomes=all_outcomes), evaluation.assess
        )
        for evaluation in evaluations
    ]


def is_significantly_greater(returns: np.ndarray, other_returns: np.ndarray) -> bool:
    """Compare the means of two samples of any sizes, by their pooled variance."""
    count, other_count = len(returns), len(other_returns)
    variance = (count * returns.var() + other_count * other_returns.var()) / (count + other_count)
    standard_error = np.sqrt(variance * (1 / count + 1 / other_count))
    return bool(returns.mean() - other_returns.mean() > SIGNIFICANT_STANDARD_ERRORS * standard_error)


def get_evaluation_seed(run_seed: int) -> int:
    """Return the seed of the first episode that is reported for a run."""
    return EVALUATION_SEED + SEED_STRIDE * run_seed


def estimate_evaluation_steps(metadata: AgentMetadata, n_episodes: int) -> float:
    """Estimate the env steps of ``n_episodes`` episodes of the agent that ``metadata`` describes."""
    return n_episodes * (metadata.demo_length or TYPICAL_EPISODE_STEPS)


def get_fallback_limit(agent: TrainedAgent) -> int | None:
    """Return the length at which evaluation truncates an episode, or ``None`` if the env has a time limit of its own."""
    config, demo_length = agent.metadata.config, agent.metadata.demo_length
    if (config.env_kwargs | config.eval_env_kwargs).get("max_episode_steps") != DEFAULT_MAX_EPISODE_STEPS:
        return None
    demo_limit = math.inf if demo_length is None else max(DEMO_LENGTH_FACTOR * demo_length, MIN_FALLBACK_LIMIT)
    return int(min(demo_limit, DEFAULT_MAX_EPISODE_STEPS))


def make_assessor(agent: TrainedAgent, family_rule: Callable[..., Any] | None) -> Callable[..., SuccessReport]:
    """Return ``assess_success`` with the demonstrations and the criterion of ``agent``, and the env's ``family_rule``."""
    return partial(
        assess_success,
        demo_outcomes=agent.metadata.demo_outcomes,
        user_criterion=agent.metadata.config.success,
        family_rule=family_rule,
        max_training_reward=agent.metadata.max_training_reward,
    )


def evaluate_agent(
    agent: TrainedAgent,
    envs: EnvPool | Sequence[gym.Env],
    n_episodes: int,
    seed: int,
    on_frame: FrameCallback | None = None,
    max_steps: float = math.inf,
    max_length: float = 1,
) -> Evaluation:
    """
    Run episodes without changing the global random state, so that a run in progress is unaffected.

    :param agent: The agent
    :param envs: Envs that are stepped side by side
    :param n_episodes: Number of episodes. The result has fewer if ``max_steps`` or ``MAX_TRUNCATED_STEPS`` is reached.
    :param seed: Episode ``i`` starts from ``reset(seed=seed + i)``
    :param on_frame: Called with the first env at each of its states. It requires envs in this process.
    :param max_steps: Maximum number of env steps. An episode that it interrupts is discarded, with all later ones.
    :param max_length: Expected length of a long episode. Only as many start together as ``max_steps`` has room for.
    """
    pool, start_time = envs if isinstance(envs, EnvPool) else EnvPool.from_envs(envs), time.perf_counter()
    step_limit, fallback_limit = pool.step_count + max_steps, get_fallback_limit(agent)
    remaining_truncations = MAX_TRUNCATED_STEPS // fallback_limit if fallback_limit else n_episodes
    outcomes: list[EpisodeOutcome] = []
    prepared_count = 0
    with _fork_random_state(agent.policy.device, seed):
        pool.open_envs(1)
        while len(outcomes) < n_episodes and remaining_truncations > 0 and pool.step_count < step_limit:
            affordable_count = max((step_limit - pool.step_count) / max_length, 1)
            count = pool.open_envs(int(min(n_episodes - len(outcomes), remaining_truncations, affordable_count)))
            pool.call_function(restore_wrapper_state, dict.fromkeys(range(prepared_count, count), agent.wrapper_state))
            prepared_count = max(prepared_count, count)
            seeds = range(seed + len(outcomes), seed + len(outcomes) + count)
            new_outcomes = _run_episodes(agent, pool, seeds, on_frame, step_limit, fallback_limit)
            outcomes += new_outcomes
            if len(new_outcomes) < count:
                break
            max_length = max(max_length, *(outcome.length for outcome in new_outcomes))
            remaining_truncations -= sum(outcome.length == fallback_limit for outcome in new_outcomes)
    assess = make_assessor(agent, pool.call_function(_get_success_rule, {0: None})[0].var)
    pool.seconds += time.perf_counter() - start_time
    return Evaluation(outcomes, assess(outcomes), assess)


@contextmanager
def _fork_random_state(device: th.device, seed: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with th.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            th.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % SEED_MODULUS)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _run_episodes(
    agent: TrainedAgent, pool: EnvPool, seeds: range, on_frame: FrameCallback | None, step_limit: float, max_length: int | None
) -> list[EpisodeOutcome]:
    """Run one episode for each seed, with one call of the policy for each step of all of them."""
    preprocessors, recorders = [copy(agent) for _ in seeds], [OutcomeRecorder() for _ in seeds]
    for preprocessor in preprocessors:
        preprocessor.reset()
    observations, outcomes, state, length = pool.call_function(_reset_env, dict(enumerate(seeds))), {}, None, 0
    while observations and pool.step_count + len(observations) <= step_limit:
        indices = list(observations)
        if on_frame:
            on_frame(pool.envs[0])
        rows = [preprocessors[index].preprocess_observation(observations[index]) for index in indices]
        masks = _collect_action_masks(agent, pool, indices) if agent.uses_action_masks else None
        batch_actions, state = agent.predict_batch(map_obs(lambda *arrays: np.stack(arrays), *rows), state, masks)
        actions, length = dict(zip(indices, batch_actions, strict=True)), length + 1
        pool.step_count += len(indices)
        for index, (obs, reward, terminated, truncated, info) in pool.call_function(_step_env, actions).items():
            observations[index], preprocessors[index].last_action = obs, actions[index]
            recorders[index].add_step(reward, info)
            if terminated or truncated or length == max_length:
                outcomes[index] = recorders[index].get_outcome(bool(terminated))
                del observations[index]
        if state is not None:
            state = tuple(array[:, [index in observations for index in indices]] for array in state)
    if on_frame:
        on_frame(pool.envs[0])
    return [outcomes[index] for index in range(min(observations, default=len(seeds)))]


def _collect_action_masks(agent: TrainedAgent, pool: EnvPool, indices: list[int]) -> np.ndarray:
    masks = pool.call_function(_read_action_masks, dict.fromkeys(indices)).values()
    # For an env without masks, the agent warns and allows all actions.
    return np.array([agent.get_action_masks(gym.Env()) if mask is None else mask for mask in masks], bool)


def _read_action_masks(env: gym.Env, _: None) -> Any:
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


def _reset_env(env: gym.Env, seed: int) -> Any:
    return env.reset(seed=seed % SEED_MODULUS)[0]


def _step_env(env: gym.Env, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
    obs, reward, terminated, truncated, info = env.step(action)
    return obs, float(reward), terminated, truncated, {key: info[key] for key in SUCCESS_KEYS if key in info}


def _get_success_rule(env: gym.Env, _: None) -> CloudpickleWrapper:
    return CloudpickleWrapper(get_adapter(env).get_success_rule(env))


def make_network_agent(agent: TrainedAgent) -> TrainedAgent:
    """Return a copy of ``agent`` in which no teacher acts."""
    network_agent = copy(agent)
    network_agent.is_teacher_enabled = False
    return network_agent


def evaluate_network(agent: TrainedAgent, envs: EnvPool | Sequence[gym.Env], n_episodes: int, seed: int) -> Evaluation | None:
    """If a teacher acts in ``agent``, evaluate the network alone on the first of the same episodes."""
    if agent.teacher is None:
        return None
    return evaluate_agent(make_network_agent(agent), envs, min(n_episodes, NETWORK_EPISODES), seed)
