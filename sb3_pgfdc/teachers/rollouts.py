"""Teacher rollouts. They run inside the algorithm's own loop, so its replay buffer and behavior cloning receive them."""

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np

from sb3_pgfdc.common.sb3_compat import get_last_obs
from sb3_pgfdc.common.transitions import Obs, TrainingStep, index_obs
from sb3_pgfdc.teachers.base import Controller
from sb3_pgfdc.teachers.bootstrap import TeacherBootstrapper
from sb3_pgfdc.teachers.registry import find_teacher
from sb3_pgfdc.teachers.waypoints.spec import has_vector_spaces
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook

if TYPE_CHECKING:
    from sb3_pgfdc.teachers.policy import GuidedPolicy


class TeacherRolloutCollector(TrainingHook):
    """
    Give a ``GuidedPolicy`` its teacher, assign each training episode to the teacher or the network, and report outcomes.

    It has no state of its own: the teacher and the selector are saved with the policy.

    :param policy: Policy of ``context.model``
    :param context: Model, environment and demonstrations
    """

    name = "teacher"

    def __init__(self, policy: GuidedPolicy, context: TrainingContext) -> None:
        self.policy, self.context = policy, context
        self.initial_obs = deepcopy(context.current_obs)
        # The controller of each running episode by environment index, or None where the network acts.
        self.controllers: dict[int, Controller | None] = {}
        self.bootstrapper: TeacherBootstrapper | None = None

    def on_demos_changed(self) -> None:
        if self.context.demo_episodes:
            self.policy.set_teacher(None)

    def on_training_start(self) -> None:
        policy, context = self.policy, self.context
        both_spaces, config = (context.observation_space, context.action_space), policy.teacher_config
        if policy.teacher is None:
            policy.set_teacher(find_teacher(*both_spaces, context.demo_episodes, self.initial_obs, config))
        if policy.teacher is not None:
            self._check_raw_observations()
        elif not context.demo_episodes and has_vector_spaces(*both_spaces):
            has_raw_observations = context.model.env is context.wrapper and not context.pipeline.wrappers
            self.bootstrapper = TeacherBootstrapper(*both_spaces, config) if has_raw_observations else None
        policy.rollout_collector = self

    def on_rollout_start(self) -> dict[str, float]:
        selector = self.policy.selector
        rates = {"success_rate": selector.teacher_success_rate, "network_success_rate": selector.network_success_rate}
        return {key: rate for key, rate in rates.items() if rate is not None}

    def is_collecting(self, observation: Obs) -> bool:
        """Return whether there is a teacher and ``observation`` comes from the algorithm's rollout loop."""
        return self.policy.teacher is not None and observation is get_last_obs(self.context.model)

    def select_actions(self, obs: Obs) -> np.ndarray:
        """Select the training actions for the latest observation of each environment."""
        teacher, selector, rng = self.policy.teacher, self.policy.selector, self.context.rng
        assert teacher is not None
        for env_index in range(self.context.n_envs):
            if env_index not in self.controllers:
                uses_network = rng.random() < selector.network_episode_probability
                self.controllers[env_index] = None if uses_network else teacher.start_episode(index_obs(obs, env_index), rng)
        actions = np.zeros((self.context.n_envs, *self.policy.action_space.shape), self.policy.action_space.dtype)
        if None in self.controllers.values():
            actions[:] = self.policy.predict_with_network(obs)[0]
        for env_index, controller in self.controllers.items():
            if controller is not None:
                actions[env_index] = controller.compute_action(index_obs(obs, env_index))
        return actions

    def on_step(self, step: TrainingStep) -> None:
        teacher, selector = self.policy.teacher, self.policy.selector
        if teacher is None:
            if self.bootstrapper is not None and (teacher := self.bootstrapper.process_step(step)) is not None:
                self.policy.set_teacher(teacher)
            return
        for env_index in sorted(self.controllers.keys() & np.flatnonzero(step.batch.dones).tolist()):
            controller, is_success = self.controllers.pop(env_index), bool(step.batch.succeeded[env_index])
            if controller is None:
                selector.add_network_episode(is_success)
            else:
                selector.add_teacher_episode(is_success, controller.is_exploratory, self.context.n_envs)
                teacher.report_outcome(controller, is_success)

    def on_interruption(self) -> None:
        self.controllers.clear()

    def on_training_end(self) -> None:
        self.policy.rollout_collector = None

    def _check_raw_observations(self) -> None:
        for wrapper in self.context.pipeline.wrappers:
            if getattr(wrapper, "norm_obs", True):
                raise ValueError(
                    f"The teacher of GuidedPolicy requires raw observations, but {type(wrapper).__name__} changes them. "
                    "Remove that wrapper (the policy normalizes its own inputs), or pass policy_kwargs={'teacher': 'none'}."
                )
