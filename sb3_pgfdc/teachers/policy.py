"""The SAC policy that holds a teacher beside its network."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs, index_obs, map_obs
from sb3_pgfdc.policies.auto import AutoSACPolicy
from sb3_pgfdc.teachers.base import RolloutTeacher, TeacherConfig
from sb3_pgfdc.teachers.rollouts import TeacherRolloutCollector
from sb3_pgfdc.teachers.selection import SUCCESS_RATE_MARGIN, WINDOW_SIZE, PolicySelector
from sb3_pgfdc.teachers.storage import deserialize_teacher, serialize_teacher
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook

TEACHER_MODES = ("auto", "none")


class ActionSelector(Protocol):
    """A training hook that selects the actions of the algorithm's rollouts."""

    def is_collecting(self, observation: Obs) -> bool: ...

    def select_actions(self, obs: Obs) -> np.ndarray: ...


class GuidedPolicy(AutoSACPolicy):
    """
    SAC policy with a teacher: a hand-written controller, derived from the demonstrations, that collects training episodes.

    The teacher acts in place of the network until the network's success rate is within three percentage points of its
    own. A teacher that never succeeds is dropped. If no teacher applies to the task, this is ``AutoSACPolicy``.

    .. note::
        Training requires ``VecPGfDCPlus`` and ``IntrinsicRewardCallback``. While the teacher acts, ``predict`` requires
        ``state`` and ``episode_start``, as a recurrent policy does, and the policy cannot be traced or exported.

    :param args: Passed to ``SACPolicy``
    :param teacher: ``"auto"`` uses the first teacher that applies to the task, and ``"none"`` trains the network alone
    :param teacher_kwargs: Fields of ``TeacherConfig``. ``None`` enables all components.
    :param kwargs: Passed to ``SACPolicy``
    """

    __module__ = "sb3_pgfdc"
    action_space: spaces.Box

    def __init__(self, *args: Any, teacher: str = "auto", teacher_kwargs: dict[str, Any] | None = None, **kwargs: Any) -> None:
        if teacher not in TEACHER_MODES:
            raise ValueError(f"`teacher` must be one of {TEACHER_MODES}, got {teacher!r}.")
        super().__init__(*args, **kwargs)
        self.teacher_mode, self.teacher_kwargs = teacher, teacher_kwargs
        self.teacher_config = TeacherConfig.from_kwargs(teacher_kwargs or {})
        self.teacher: RolloutTeacher | None = None
        self.selector = PolicySelector()
        # Set during learn().
        self.rollout_collector: ActionSelector | None = None
        # Every way to compute an action passes through the actor's output layer.
        self.actor.mu.register_forward_pre_hook(self._check_tracing)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"teacher": self.teacher_mode, "teacher_kwargs": self.teacher_kwargs}

    @property
    def acting_teacher(self) -> RolloutTeacher | None:
        """The teacher if it acts in place of the network, else ``None``."""
        return None if self.selector.is_network_selected else self.teacher

    @property
    def is_teacher_acting(self) -> bool:
        return self.acting_teacher is not None

    def set_teacher(self, teacher: RolloutTeacher | None) -> None:
        """Replace the teacher, and discard the success rates measured so far."""
        self.teacher, self.selector = teacher, PolicySelector()

    @contextmanager
    def use_network_only(self) -> Iterator[None]:
        """Let the network act inside the ``with`` block, for example to evaluate it. Do not train or save there."""
        teacher, self.teacher = self.teacher, None
        try:
            yield
        finally:
            self.teacher = teacher

    def make_training_hooks(self, context: TrainingContext) -> list[TrainingHook]:
        """Build the teacher's hook, unless teachers or the wrapper's behavior cloning are disabled."""
        is_enabled = self.teacher_mode != "none" and context.wrapper.cloning is not None
        return [TeacherRolloutCollector(self, context)] if is_enabled else []

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """
        Get the action of the teacher or the network, whichever acts.

        :param observation: One observation, or a batch with one row per environment
        :param state: The state returned by the previous call, or ``None`` at the first call
        :param episode_start: For each environment, whether ``observation`` starts an episode. Required if the teacher acts.
        :param deterministic: Whether the network returns its mode instead of a sample. Teachers ignore it.
        :return: The action and the next state
        """
        collector = self.rollout_collector
        if collector is not None and episode_start is None and collector.is_collecting(observation):
            return collector.select_actions(observation), None
        if (teacher := self.acting_teacher) is None:
            return self.predict_with_network(observation, state, episode_start, deterministic)
        if episode_start is None:
            raise ValueError(
                "GuidedPolicy.predict() is stateful and requires `episode_start`, got None. Pass `state` and `episode_start`, "
                "or use sb3_pgfdc.load_agent(path), which tracks both. Training requires VecPGfDCPlus and "
                "IntrinsicRewardCallback."
            )
        return self._predict_with_teacher(teacher, observation, state, episode_start)

    def predict_with_network(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """Get the network's action and next state, even if the teacher acts. See ``predict`` for the parameters."""
        return super().predict(observation, None, episode_start, deterministic)

    def _predict_with_teacher(
        self, teacher: RolloutTeacher, observation: Any, state: Any, episode_start: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray]]:
        """The state holds one controller per environment, in an array of shape ``(1, n_envs)`` like an LSTM's state."""
        obs_tensor, is_batch = self.obs_to_tensor(observation)
        n_envs = len(next(iter(obs_tensor.values())) if isinstance(obs_tensor, dict) else obs_tensor)
        observation = map_obs(np.asarray, observation)
        rows = [index_obs(observation, env_index) for env_index in range(n_envs)] if is_batch else [observation]
        controllers = np.full((1, n_envs), None) if state is None else state[0].copy()
        for env_index in np.flatnonzero(np.broadcast_to(np.logical_or(episode_start, state is None), n_envs)):
            controllers[0, env_index] = teacher.start_episode(rows[env_index])
        actions = [controller.compute_action(obs) for controller, obs in zip(controllers[0], rows, strict=True)]
        return np.array(actions if is_batch else actions[0], self.action_space.dtype), (controllers,)

    def check_exportable(self) -> None:
        """Raise ``ValueError`` if the teacher acts, because an exported network would not behave like this agent."""
        if self.teacher is not None and self.is_teacher_acting:
            selector = self.selector
            raise ValueError(
                f"This agent cannot be exported: its teacher ({self.teacher.name}), a hand-written controller, acts in place "
                f"of its network. In training, the teacher succeeded in {sum(selector.teacher_successes)} of its last "
                f"{selector.teacher_episode_count} episodes and the network in {sum(selector.network_successes)} of "
                f"{selector.network_episode_count}. The network acts once it is within {100 * SUCCESS_RATE_MARGIN:.0f} "
                f"percentage points over {WINDOW_SIZE} episodes. Train for longer, train with teacher='none' "
                "(--teacher none), or deploy with sb3_pgfdc.load_agent(path)."
            )

    def _check_tracing(self, module: th.nn.Module, inputs: tuple[th.Tensor, ...]) -> None:
        if th.jit.is_tracing() or th.compiler.is_exporting():
            self.check_exportable()

    def get_extra_state(self) -> th.Tensor:
        """Return the teacher as a byte tensor for ``state_dict``, which SB3 stores in the model's zip."""
        data = b"" if self.teacher is None else serialize_teacher(self.teacher, self.selector)
        return th.tensor(np.frombuffer(data, np.uint8))

    def set_extra_state(self, state: th.Tensor) -> None:
        if len(state) and self.teacher_mode != "none":
            self.teacher, self.selector = deserialize_teacher(state.numpy(force=True).tobytes(), self.teacher_config)
        else:
            self.set_teacher(None)
