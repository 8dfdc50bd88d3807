"""Distinguishes the algorithm's steps from others, such as those of an evaluation on the training environment."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pgfdc.common.sb3_compat import get_last_obs

NO_OBSERVATION = object()


class RolloutPhaseTracker:
    """
    Follows the phases of SB3's training loop, as the callback reports them.

    Within a rollout every step is the algorithm's, except while the callbacks run: from the end of one of its steps until
    it replaces its last observation with the new one.

    :param model: Model in training
    :ivar root_callback: Outermost callback of the running ``learn()`` call
    """

    def __init__(self, model: BaseAlgorithm) -> None:
        self.model = model
        self.root_callback: BaseCallback | None = None
        self._is_in_rollout = False
        self._obs_before_step: Any = NO_OBSERVATION

    @property
    def is_collecting(self) -> bool:
        """Whether a step that is taken now is the algorithm's."""
        return self._is_in_rollout and get_last_obs(self.model) is not self._obs_before_step

    def start_rollout(self, root_callback: BaseCallback | None) -> None:
        self.root_callback, self._is_in_rollout, self._obs_before_step = root_callback, True, NO_OBSERVATION

    def mark_algorithm_step(self, new_obs: Any) -> None:
        self._is_in_rollout = True
        last_obs = get_last_obs(self.model)
        # If the environment reuses one array, the replacement of the last observation cannot be detected.
        self._obs_before_step = NO_OBSERVATION if new_obs is last_obs else last_obs

    def mark_external_step(self) -> None:
        """If other code used the environment in place of the algorithm, treat steps as external until the next report."""
        self._is_in_rollout &= not self.is_collecting

    def end_rollout(self) -> None:
        self._is_in_rollout = False

    def end_training(self) -> None:
        self.root_callback, self._is_in_rollout = None, False
