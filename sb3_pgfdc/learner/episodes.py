"""The record of a running training episode, and the rule for ending it early."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sb3_pgfdc.learner.replay import EpisodeData
from sb3_pgfdc.learner.teacher_candidate import TeacherCandidate
from sb3_pgfdc.teachers.base import Controller

NOISE_CORRELATION = 0.85
# A truncatable episode ends after consecutive successful steps, or after steps at the end of the teacher's reference.
MIN_HOLD_STEPS, FINAL_PHASE_STEPS = 10, 20
MIN_SUCCESS_COUNT = 5
MIN_INITIAL_STEP_LIMIT = 150


@dataclass(eq=False)
class RunningEpisode:
    """
    Who controls an episode, and what it has recorded so far.

    :param noise_scale: Standard deviation of the exploration noise of each action element
    :param noise: Current value of the standardized noise
    :param step_limit: Number of steps after which it is truncated unless it is succeeding. ``None`` never truncates it.
    :param hold_steps: Number of consecutive successful steps after which it is truncated
    :param is_probe: Whether it takes one constant random action, to classify the observation's elements
    :param candidate: The teacher that acts, or ``None`` if the network does
    :param controller: The controller of the teacher that acts or labels the states
    :param perturbation: Offset of the teacher's action at each step, if the episode serves its tuning
    :ivar labels: For each step, the controller's action without noise, or else the action taken
    """

    noise_scale: float
    noise: np.ndarray
    step_limit: int | None = None
    hold_steps: int = MIN_HOLD_STEPS
    is_probe: bool = False
    candidate: TeacherCandidate | None = None
    controller: Controller | None = None
    perturbation: np.ndarray | None = None
    obs: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)
    labels: list[np.ndarray] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    bonuses: list[float] = field(default_factory=list)
    success_streak: int = 0
    longest_streak: int = 0

    def add_noise(self, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return ``action`` with noise that is correlated in time."""
        if self.perturbation is not None:
            action = action + self.perturbation[min(len(self.rewards), len(self.perturbation) - 1)]
        if not self.is_probe:
            innovation = rng.standard_normal(len(action)) * (1 - NOISE_CORRELATION**2) ** 0.5
            self.noise = NOISE_CORRELATION * self.noise + innovation
        return (action + self.noise_scale * self.noise).clip(-1, 1)

    def get_data(self, is_terminated: bool, is_success: bool) -> EpisodeData:
        """Return the complete episode. A truncated probe is no success, even on a task that rewards survival."""
        obs, actions, rewards, bonuses = map(np.array, (self.obs, self.actions, self.rewards, self.bonuses))
        return EpisodeData(obs, actions, rewards, bonuses, is_terminated, is_success and (is_terminated or not self.is_probe))

    @property
    def is_last_step_due(self) -> bool:
        if self.step_limit is None:
            return False
        if self.success_streak and not self.is_probe:
            return self.success_streak + 1 >= self.hold_steps
        is_teacher_done = self.controller is not None and self.controller.final_phase_steps > FINAL_PHASE_STEPS
        return len(self.rewards) + 1 >= self.step_limit or (self.candidate is not None and is_teacher_done)


class TruncationLimits:
    """
    Estimate when the rest of an episode is unlikely to change its outcome.

    :param demo_length: Steps of the longest demonstration
    """

    def __init__(self, demo_length: int) -> None:
        self.demo_length = demo_length
        self.steps_to_success: deque[int] = deque(maxlen=30)
        self.lost_streaks: deque[int] = deque([0], maxlen=12)

    def add_episode(self, episode: RunningEpisode, is_success: bool) -> None:
        if is_success:
            self.steps_to_success.append(len(episode.rewards) - episode.success_streak)
        if episode.longest_streak and (episode.step_limit is None or not is_success):
            self.lost_streaks.append(0 if is_success else episode.longest_streak)

    def compute_step_limit(self) -> int:
        """Return the number of steps after which a success is unlikely."""
        if len(self.steps_to_success) < MIN_SUCCESS_COUNT:
            return max(int(1.5 * self.demo_length) + 30, MIN_INITIAL_STEP_LIMIT)
        return int(1.5 * np.quantile(self.steps_to_success, 0.9)) + 20

    def compute_hold_steps(self) -> int:
        """Return the number of consecutive successful steps after which a success is unlikely to be lost."""
        return max(MIN_HOLD_STEPS, int(1.5 * max(self.lost_streaks)))
