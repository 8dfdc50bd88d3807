"""Collection of training episodes by the teachers and the network."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch as th

from sb3_pgfdc.common.sb3_compat import get_last_obs
from sb3_pgfdc.common.success import read_success_flag
from sb3_pgfdc.common.transitions import Obs, TrainingStep, concatenate_obs, index_obs
from sb3_pgfdc.common.vectors import denormalize_action, flatten_batch, get_element_names, normalize_actions
from sb3_pgfdc.learner.episodes import RunningEpisode, TruncationLimits
from sb3_pgfdc.learner.progress import compute_progress
from sb3_pgfdc.learner.relation_estimator import RelationEstimator
from sb3_pgfdc.learner.replay import EpisodeData
from sb3_pgfdc.learner.schedule import RELIABLE_RATE, EpisodeSchedule
from sb3_pgfdc.learner.teacher_candidate import TeacherCandidate
from sb3_pgfdc.learner.teacher_search import TeacherSearch
from sb3_pgfdc.rewards.relations.elements import PROBE_STEPS, ElementStatistics
from sb3_pgfdc.teachers.registry import find_teacher
from sb3_pgfdc.teachers.tracking.dynamics import Trajectory
from sb3_pgfdc.training.hooks import TrainingContext

if TYPE_CHECKING:
    from sb3_pgfdc.learner.policy import RelationalPolicy

PROBE_NOISE = 0.4
# This many first teacher episodes have the full noise, for the model of the dynamics.
NOISY_EPISODES = 7
# Probability that an episode is not truncated, at a network success rate of 0 and 1. These teach it to hold the goal.
FULL_EPISODE_PROBABILITIES = (0.1, 0.35)
# Episodes without noise measure a success rate. Their probability doubles as the task gets solved.
NOISELESS_PROBABILITY = 0.2


class EpisodeCollector:
    """
    Assign each episode to a probe, a teacher or the network, select its actions, and decide which of them to clone.

    :param policy: Policy of ``context.model``
    :param context: Model, environment and demonstrations
    :param demos: The demonstrations, the reference first
    :param estimator: Receives the probes and the outcomes
    """

    def __init__(
        self, policy: RelationalPolicy, context: TrainingContext, demos: list[EpisodeData], estimator: RelationEstimator
    ) -> None:
        self.policy, self.context, self.demos, self.estimator = policy, context, demos, estimator
        self.config, self.rng = policy.learner_config, context.rng
        self.action_bounds = np.array([policy.action_space.low, policy.action_space.high], float)
        self.action_size = policy.actor.encoder.action_size
        self.max_noise_scale, self.noise_factor = self.config.exploration_noise / self.action_size**0.5, 1.0
        self.can_truncate = context.wrapper.has_attr("truncate_next_step")
        self.limits = TruncationLimits(max(len(demo.actions) for demo in demos))
        self.schedule = EpisodeSchedule(policy.selector.network_successes)
        self.initial_obs: list[Obs] = []
        self.clear_episodes()

    def clear_episodes(self) -> None:
        self.episodes: dict[int, RunningEpisode] = {}
        self.is_episode_start = np.ones(self.context.n_envs, bool)

    def start_teachers(self, statistics: ElementStatistics) -> None:
        """Begin the search, with the policy's saved teacher or a specialized one among the candidates."""
        policy, context = self.policy, self.context
        spaces, initial_obs = (context.observation_space, context.action_space), concatenate_obs(self.initial_obs)
        policy.teacher = policy.teacher or find_teacher(*spaces, context.demo_episodes, initial_obs, policy.teacher_config)
        demo = Trajectory(self.demos[0].obs, self.demos[0].actions)
        search = TeacherSearch(statistics, demo, self.action_bounds, get_element_names(spaces[0]), policy.teacher)
        self.schedule.start_search(search, self.config.use_tuning)
        if search.specialized is not None:
            for is_success in policy.selector.teacher_successes:
                search.specialized.add_outcome(is_success)

    def is_collecting(self, observation: Obs) -> bool:
        """Return whether ``observation`` comes from the algorithm's rollout loop."""
        return observation is get_last_obs(self.context.model)

    def select_actions(self, obs: Obs) -> np.ndarray:
        """Select the training actions for the latest observation of each environment."""
        flat_obs = flatten_batch(obs)
        # An episode that began during `learning_starts` is left to the network, and is not recorded.
        for index in np.flatnonzero(self.is_episode_start).tolist():
            self.episodes[index] = self._start_episode(obs, index)
            self.episodes[index].obs.append(flat_obs[index])
        actions = np.zeros((len(flat_obs), self.action_size))
        if sum(episode.candidate is not None for episode in self.episodes.values()) < len(actions):
            to_tensor = self.policy.actor.encoder.mean.new_tensor
            steps = [len(self.episodes[index].rewards) if index in self.episodes else 0 for index in range(len(actions))]
            with th.no_grad():
                actions[:] = self.policy.actor.compute_actions(to_tensor(flat_obs), to_tensor(steps)).numpy(force=True)
        for index, episode in self.episodes.items():
            label = None
            if episode.controller is not None:
                teacher_action = episode.controller.compute_action(index_obs(obs, index))
                label = normalize_actions(teacher_action[None], *self.action_bounds)[0]
            if episode.is_probe and len(episode.rewards) < PROBE_STEPS:
                actions[index] = 0
            elif episode.candidate is not None:
                actions[index] = label
            actions[index] = episode.add_noise(actions[index], self.rng)
            episode.labels.append(actions[index] if label is None else label)
            if self.can_truncate and episode.is_last_step_due:
                self.context.wrapper.env_method("truncate_next_step", indices=index)
        dtype = self.policy.action_space.dtype
        return np.array([denormalize_action(action, *self.action_bounds) for action in actions], dtype)

    def _start_episode(self, obs: Obs, env_index: int) -> RunningEpisode:
        rng, schedule, noise = self.rng, self.schedule, self.rng.standard_normal(self.action_size)
        if self.estimator.finder is None:
            self.initial_obs.append(index_obs(obs, [env_index]))
            return RunningEpisode(PROBE_NOISE, noise, PROBE_STEPS, is_probe=True)
        full_probability = np.interp(schedule.network_rate, [0, 1], FULL_EPISODE_PROBABILITIES)
        is_truncatable = self.config.use_truncation and rng.random() > full_probability
        step_limit = self.limits.compute_step_limit() if is_truncatable else None
        episode = RunningEpisode(0.0, noise, step_limit, self.limits.compute_hold_steps())
        is_noiseless = rng.random() < NOISELESS_PROBABILITY * (1 + max(schedule.teacher_rate, schedule.network_rate))
        noise_scale = 0.0 if is_noiseless else self.noise_factor * self.max_noise_scale
        episode.candidate = schedule.sample_candidate(rng)
        if episode.candidate is not None:
            episode.controller = episode.candidate.teacher.start_episode(index_obs(obs, env_index), rng)
            self._set_teacher_noise(episode, noise_scale)
            return episode
        episode.noise_scale = noise_scale * rng.uniform(0.2, 1.5 - schedule.teacher_rate)
        if self.config.use_dagger and schedule.search is not None and schedule.needs_dagger:
            controller = schedule.search.best.teacher.start_episode(index_obs(obs, env_index))
            episode.controller = controller if controller.can_label else None
        return episode

    def _set_teacher_noise(self, episode: RunningEpisode, noise_scale: float) -> None:
        schedule, search, candidate, rng = self.schedule, self.schedule.search, episode.candidate, self.rng
        assert search is not None and candidate is not None
        can_tune = schedule.can_tune(candidate)
        if schedule.teacher_episode_count < NOISY_EPISODES and candidate is not search.specialized:
            episode.noise_scale = self.max_noise_scale
        elif candidate is search.best and can_tune and rng.random() > 0.3 * candidate.success_rate:
            episode.perturbation = candidate.sample_perturbation(search.statistics, rng)
        else:
            episode.noise_scale = noise_scale * rng.random() * (candidate.tuner is None or not can_tune)

    def record_step(self, step: TrainingStep) -> Iterator[tuple[EpisodeData, np.ndarray | None]]:
        """Yield each episode that ends with ``step``, and the actions to clone for its states, if any."""
        batch, reward_scale = step.batch, self.context.episode_tracker.reward_scale
        next_obs, actions = flatten_batch(batch.next_obs), normalize_actions(batch.acts, *self.action_bounds)
        self.is_episode_start = batch.dones
        for index, episode in list(self.episodes.items()):
            episode.obs.append(next_obs[index])
            episode.actions.append(actions[index])
            episode.rewards.append(float(batch.rewards[index]))
            episode.bonuses.append(0.0 if step.bonuses is None else step.bonuses[index] / reward_scale)
            episode.success_streak = episode.success_streak + 1 if read_success_flag(step.infos[index]) else 0
            episode.longest_streak = max(episode.longest_streak, episode.success_streak)
            if batch.dones[index]:
                del self.episodes[index]
                data = episode.get_data(bool(batch.terminated[index]), bool(batch.succeeded[index]))
                if episode.is_probe:
                    self.estimator.add_probe(data.obs[0], data.obs[min(PROBE_STEPS, len(data.actions))])
                    yield data, None
                else:
                    labels = self._select_labels(episode, data)
                    self._report_outcome(episode, data)
                    yield data, labels

    def _select_labels(self, episode: RunningEpisode, data: EpisodeData) -> np.ndarray | None:
        candidate, labels = episode.candidate, np.array(episode.labels)
        search, teacher_rate = self.schedule.search, self.schedule.teacher_rate
        if search is not None and candidate is not None:
            if not data.is_success:
                return None
            candidate.labeled_episodes.append((data.obs, labels))
            is_comparable = teacher_rate < RELIABLE_RATE and candidate.success_rate > teacher_rate - 0.25
            return labels if candidate is search.best or is_comparable else None
        # Exploration improves on an insufficient teacher only if the actions that succeeded are cloned with their noise.
        if data.is_success and episode.noise_scale > 0 and self.schedule.needs_self_imitation:
            return data.actions
        return None if episode.controller is None else labels

    def _compute_failure_weight(self, noise_scale: float) -> float:
        """A failure counts less the more noise it had, relative to the noise that the task has proved to tolerate."""
        noise_fraction = noise_scale / (self.noise_factor * self.max_noise_scale) if noise_scale else 0.0
        return (1 - 0.5 * min(noise_fraction, 1)) ** 2 / max(noise_fraction, 1) ** 2

    def _report_outcome(self, episode: RunningEpisode, data: EpisodeData) -> None:
        search, candidate, is_success = self.schedule.search, episode.candidate, data.is_success
        self.estimator.add_episode(data.obs, is_success)
        self.limits.add_episode(episode, is_success)
        if episode.noise_scale > 0.5 * self.noise_factor * self.max_noise_scale:
            # The noise settles where it spoils a third of the episodes that would have succeeded.
            excess_success = is_success - 0.67 * (candidate.success_rate if candidate else self.schedule.network_rate)
            self.noise_factor = float(np.clip(self.noise_factor * np.exp(0.5 * excess_success), 0.1, 1))
        if search is not None and candidate is not None:
            self._report_teacher_outcome(search, candidate, episode, data)
        elif episode.noise_scale == 0:
            self.schedule.add_measurement(is_success)
            self.policy.selector.add_network_episode(is_success)
        if search is not None:
            search.update_best()

    def _report_teacher_outcome(
        self, search: TeacherSearch, candidate: TeacherCandidate, episode: RunningEpisode, data: EpisodeData
    ) -> None:
        controller, is_success = episode.controller, data.is_success
        assert controller is not None
        self.schedule.teacher_episode_count += 1
        search.add_trajectory(Trajectory(data.obs, data.actions))
        candidate.teacher.report_outcome(controller, is_success)
        progress = compute_progress(data.obs, search.statistics, self.estimator.ranked_sets[0])
        if episode.perturbation is not None:
            candidate.add_perturbed_outcome(episode.perturbation, data.obs[0], is_success, progress)
        elif not controller.is_exploratory:
            candidate.add_outcome(is_success, progress, self._compute_failure_weight(episode.noise_scale))
        self.policy.teacher = search.most_successful.teacher
        is_noiseless = episode.noise_scale == 0 and episode.perturbation is None and not controller.is_exploratory
        is_measurement = candidate is search.most_successful and is_noiseless
        self.policy.selector.add_teacher_episode(is_success, not is_measurement, self.context.n_envs)
