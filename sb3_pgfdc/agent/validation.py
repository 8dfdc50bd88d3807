"""Decisions about an agent that are made on validation episodes, which are neither trained on nor reported."""

import math
from copy import copy

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.env_pool import EnvPool
from sb3_pgfdc.agent.evaluation import SEED_STRIDE, Evaluation, evaluate_agent, make_network_agent, pool_evidence
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.teachers.policy import GuidedPolicy
from sb3_pgfdc.teachers.selection import SUCCESS_RATE_MARGIN

VALIDATION_SEED = 10**9
VALIDATION_EPISODES = 50
# The maximum number of env steps outside training and the final evaluation, for each training step.
EVALUATION_STEP_FRACTION = 0.25
# By the number of failures, the episodes that confirm a network. At a success rate of 90%, each passes in under 5% of trials.
CONFIRMATION_EPISODES = (30, 50)
# The episode counts at which a confirmation may end. The first is small, because failures run to the time limit.
CONFIRMATION_STAGES = (3, 10, 20, 30, 40, 50)
# Equal success rates on fewer episodes than this do not select the network.
MIN_SELECTION_EPISODES = 10


def compute_step_budget(training_steps: int, config: RunConfig) -> int:
    """
    Return the number of env steps that validation and intermediate evaluations may take together.

    :param training_steps: Training steps so far
    :param config: The resolved config. The steps that checked its demonstrations take up to a quarter of the budget.
    """
    budget = EVALUATION_STEP_FRACTION * training_steps
    return int(budget - min(config.probe.step_count if config.probe else 0, budget / 4))


def estimate_max_length(model: BaseAlgorithm) -> int:
    """Return the length of the longest recent training episode, or the steps of each env if none has ended."""
    lengths = [episode["l"] for episode in model.ep_info_buffer or ()]
    return max(lengths, default=model.num_timesteps // model.n_envs + 1)


def has_action_modes(agent: TrainedAgent) -> bool:
    """Return whether ``agent`` can both sample its actions and take the most likely ones."""
    return agent.teacher is None and not getattr(agent.policy, "is_always_deterministic", False)


def _compute_paired_differences(first: Evaluation, second: Evaluation) -> np.ndarray:
    """Return the advantage in each episode of ``first``: in success, or if that is not known, relative to its return."""
    if first.successes is not None and second.successes is not None:
        return first.successes.astype(int) - second.successes[: len(first.successes)]
    return (first.returns - second.returns[: len(first.returns)]) / max(np.abs(first.returns).mean(), 1e-12)


class Validator:
    """
    Run validation episodes within a step budget. Each decision gets episodes that no earlier one has used.

    :param pool: The evaluation envs
    :param run_seed: The seed of the run
    :ivar available_steps: Env steps that remain of the budget. The owner may raise it as training proceeds.
    :ivar max_length: Expected length of a long episode
    """

    def __init__(self, pool: EnvPool, run_seed: int) -> None:
        self.pool, self.next_seed = pool, VALIDATION_SEED + SEED_STRIDE * run_seed
        self.available_steps: float = math.inf
        self.max_length = 1

    def run_episodes(
        self, agent: TrainedAgent, n_episodes: int, max_steps: float = math.inf, seed: int | None = None
    ) -> Evaluation:
        """
        Evaluate ``agent`` on as many of the episodes as the budget allows, which may be none.

        :param agent: The agent
        :param n_episodes: Maximum number of episodes
        :param max_steps: A limit in addition to ``available_steps``
        :param seed: Seed of the first episode. ``None`` selects new episodes.
        """
        if seed is None:
            seed, self.next_seed = self.next_seed, self.next_seed + n_episodes
        initial_step_count, max_steps = self.pool.step_count, min(max_steps, self.available_steps)
        evaluation = evaluate_agent(agent, self.pool, n_episodes, seed, max_steps=max_steps, max_length=self.max_length)
        self.available_steps -= self.pool.step_count - initial_step_count
        return evaluation

    def confirm_network(self, agent: TrainedAgent) -> Evaluation | None:
        """Return the episodes that show that the network of ``agent`` solves the task, or ``None`` if they do not."""
        network_agent = make_network_agent(agent)
        outcomes: list[EpisodeOutcome] = []
        for episode_count in CONFIRMATION_STAGES:
            evaluation = self.run_episodes(network_agent, episode_count - len(outcomes))
            outcomes += list(evaluation.outcomes)
            evaluation = evaluation.replace_outcomes(outcomes)
            if len(outcomes) < episode_count or evaluation.successes is None:
                return None
            failure_count = int((~evaluation.successes).sum())
            if failure_count >= len(CONFIRMATION_EPISODES):
                return None
            missing_count = CONFIRMATION_EPISODES[failure_count] - episode_count
            if missing_count <= 0:
                return evaluation
            if failure_count and missing_count * evaluation.lengths.mean() > self.available_steps:
                return None
        return None

    def select_actor(self, agent: TrainedAgent, n_episodes: int) -> Evaluation | None:
        """
        Let the network act unless it trails the teacher by ``SUCCESS_RATE_MARGIN`` plus a standard error.

        With too few episodes for that, the selection from the training episodes stays.

        :param agent: The agent, whose policy is changed
        :param n_episodes: Maximum number of episodes for each of the two
        :return: The evaluation of the network, if there is a teacher and an episode ended within the budget
        """
        policy = agent.policy
        if not isinstance(policy, GuidedPolicy) or policy.teacher is None or policy.selector.is_teacher_dropped:
            return None
        seed, selector, network_agent = self.next_seed, policy.selector, make_network_agent(agent)
        network_agent.deterministic = True
        network_result = self.run_episodes(network_agent, n_episodes, self.available_steps * 0.55)
        if not network_result.outcomes:
            return None
        if len(network_result.outcomes) >= MIN_SELECTION_EPISODES and network_result.success_rate == 1:
            selector.is_network_selected = True
            return network_result

        was_network_selected, selector.is_network_selected = selector.is_network_selected, False
        try:
            teacher_result = self.run_episodes(agent, len(network_result.outcomes), seed=seed)
        finally:
            selector.is_network_selected = was_network_selected
        if teacher_result.outcomes:
            differences = _compute_paired_differences(*pool_evidence([teacher_result, network_result]))
            gap, standard_error = differences.mean(), differences.std() / np.sqrt(len(differences))
            if gap > SUCCESS_RATE_MARGIN + standard_error:
                selector.is_network_selected = False
            elif len(differences) >= MIN_SELECTION_EPISODES:
                selector.is_network_selected = True
        return network_result

    def select_action_mode(self, agent: TrainedAgent, n_episodes: int) -> None:
        """
        Compare deterministic and sampled actions on the same episodes, and set the better mode in ``agent``.

        :param agent: The agent. A teacher is always deterministic.
        :param n_episodes: Maximum number of episodes for each mode
        """
        is_deterministic = not has_action_modes(agent) or self._is_deterministic_better(copy(agent), n_episodes)
        agent.deterministic = agent.metadata.deterministic = is_deterministic

    def _is_deterministic_better(self, agent: TrainedAgent, n_episodes: int) -> bool:
        seed, max_steps, agent.deterministic = self.next_seed, self.available_steps / 2, True
        deterministic_result = self.run_episodes(agent, n_episodes, max_steps)
        agent.deterministic = False
        sampled_result = self.run_episodes(agent, len(deterministic_result.outcomes) or 1, seed=seed)
        if deterministic_result.outcomes and sampled_result.outcomes:
            deterministic_result = deterministic_result.replace_outcomes(
                deterministic_result.outcomes[: len(sampled_result.outcomes)]
            )
            deterministic_result, sampled_result = pool_evidence([deterministic_result, sampled_result])
            return deterministic_result.score >= sampled_result.score
        # Without a pair of episodes, a success decides, and then an earlier decision.
        for is_deterministic, result in ((True, deterministic_result), (False, sampled_result)):
            if result.outcomes and result.success_rate:
                return is_deterministic
        if agent.metadata.deterministic is not None:
            return agent.metadata.deterministic
        # A cloned policy is deterministic unless it had enough steps to show a loop.
        demo_length = agent.metadata.demo_length if agent.metadata.config.uses_demos else None
        if demo_length is not None and max_steps < 2 * demo_length and not deterministic_result.outcomes:
            return True
        # Otherwise, the most likely discrete actions of an on-policy algorithm often form one.
        return isinstance(agent.policy.action_space, spaces.Box) or not hasattr(agent.policy, "evaluate_actions")
