"""Detection of wrappers that make the policy's observations or actions differ from those that are cloned."""

from typing import NoReturn

import numpy as np
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper, VecMonitor, VecVideoRecorder

from sb3_pgfdc.common.transitions import Obs, get_leaves
from sb3_pgfdc.training.hooks import TrainingContext
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import (
    OBSERVATION_WRAPPERS,
    VecCopyTerminalObservation,
    iter_vec_wrappers,
    unstack_observations,
)

PASS_THROUGH_WRAPPERS = (VecCheckNan, VecMonitor, VecVideoRecorder, VecIntrinsicReward, VecCopyTerminalObservation)
TOLERANCE = 1e-4


class UnknownWrapperCheck:
    """
    Checks the wrappers between the policy and the raw steps that ``ObservationPipeline`` cannot reproduce.

    :param context: Model and reward wrapper
    :raises ValueError: If such a wrapper changes a space
    """

    def __init__(self, context: TrainingContext) -> None:
        self.pipeline, self.reward_wrapper = context.pipeline, context.wrapper
        wrappers = list(iter_vec_wrappers(context.model.env))
        innermost_index = wrappers.index([context.wrapper, *context.wrapper.pipeline.wrappers][-1])
        known_classes = OBSERVATION_WRAPPERS + PASS_THROUGH_WRAPPERS
        self.unknown_wrappers = [wrapper for wrapper in wrappers[:innermost_index] if not isinstance(wrapper, known_classes)]
        for wrapper in self.unknown_wrappers:
            if (
                wrapper.observation_space != wrapper.venv.observation_space
                or wrapper.action_space != wrapper.venv.action_space
            ):
                self._raise_error([wrapper], "spaces of the observations or actions")

    def check_step(self, new_obs: Obs, actions: np.ndarray) -> None:
        """Raise ``ValueError`` if the algorithm's latest observations or actions differ from the reward wrapper's."""
        if not self.unknown_wrappers:
            return
        pipeline, indices = self.pipeline, np.arange(len(actions))
        histories = pipeline.gather_histories(self.reward_wrapper.raw_obs, indices, np.zeros_like(indices))
        expected_arrays = get_leaves(unstack_observations(pipeline.transform_histories(*histories), pipeline.wrappers))
        actual_arrays = get_leaves(unstack_observations(new_obs, pipeline.wrappers))
        if not all(np.allclose(*pair, atol=TOLERANCE) for pair in zip(actual_arrays, expected_arrays, strict=True)):
            self._raise_error(self.unknown_wrappers, "observations")
        if not np.allclose(np.ravel(actions), self.reward_wrapper.actions.ravel(), atol=TOLERANCE):
            self._raise_error(self.unknown_wrappers, "actions")

    def _raise_error(self, wrappers: list[VecEnvWrapper], changed_values: str) -> NoReturn:
        names = " or ".join(type(wrapper).__name__ for wrapper in wrappers)
        raise ValueError(
            f"The wrapper {names} changes the {changed_values}, so behavior cloning would train the policy on other values "
            "than it acts on. Make it the innermost wrapper and record the demonstration through it, or pass cloning=False "
            f"to {type(self.reward_wrapper).__name__}."
        )
