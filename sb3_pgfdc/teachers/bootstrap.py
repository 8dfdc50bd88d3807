"""Bootstrapping of a teacher without demonstrations, from the episodes in which exploration succeeds."""

from collections import deque

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs, TrainingStep, Transitions, concatenate_obs, index_obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.teachers.base import RolloutTeacher, TeacherConfig, TeacherContext
from sb3_pgfdc.teachers.registry import build_first_applicable, list_rollout_teacher_classes

# Teachers estimate the extent of the workspace from initial observations.
MIN_INITIAL_OBSERVATIONS = 16
MAX_INITIAL_OBSERVATIONS = 1600
MAX_EPISODE_STEPS = 1000
MAX_EPISODES = 3
MAX_ATTEMPTS = 30


class TeacherBootstrapper:
    """
    Offer the latest successful training episodes as demonstrations to the teachers that accept exploration episodes.

    :param observation_space: Observation space of the environment
    :param action_space: Action space of the environment
    :param config: Components of the teacher to enable
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, config: TeacherConfig) -> None:
        self.observation_space, self.action_space, self.config = observation_space, action_space, config
        self.recent_steps: deque[Transitions] = deque(maxlen=MAX_EPISODE_STEPS)
        self.initial_obs: deque[Obs] = deque(maxlen=MAX_INITIAL_OBSERVATIONS)
        self.successful_episodes: deque[Episode] = deque(maxlen=MAX_EPISODES)
        self.has_new_episode = False
        self.attempt_count = 0

    def process_step(self, step: TrainingStep) -> RolloutTeacher | None:
        """Record a training step, and try to build a teacher if there is a new successful episode."""
        if self.attempt_count == MAX_ATTEMPTS:
            return None
        self.recent_steps.append(step.batch)
        self.initial_obs += [index_obs(step.batch.obs, [env_index]) for env_index in np.flatnonzero(step.episode_steps == 1)]
        for env_index in np.flatnonzero(step.batch.succeeded & (step.episode_steps <= MAX_EPISODE_STEPS)).tolist():
            self.successful_episodes.appendleft(self._get_episode(env_index, step.episode_steps[env_index]))
            self.has_new_episode = True
        if not self.has_new_episode or len(self.initial_obs) < MIN_INITIAL_OBSERVATIONS:
            return None
        self.has_new_episode = False
        self.attempt_count += 1
        demos, initial_obs = list(self.successful_episodes), concatenate_obs(self.initial_obs)
        context = TeacherContext(self.observation_space, self.action_space, demos, initial_obs, self.config)
        teacher_classes = [cls for cls in list_rollout_teacher_classes() if cls.accepts_exploration_episodes]
        return build_first_applicable(teacher_classes, context)

    def _get_episode(self, env_index: int, length: int) -> Episode:
        rows = [batch[[env_index]] for batch in list(self.recent_steps)[-length:]]
        obs = concatenate_obs([*(row.obs for row in rows), rows[-1].next_obs])
        return Episode(obs, np.concatenate([row.acts for row in rows]))
