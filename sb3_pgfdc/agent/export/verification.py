"""Comparison of an ONNX model with the agent. It uses synthetic episodes, so that no env, and no real robot, is stepped."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces

from sb3_pgfdc.agent.export.graph import OUTPUT_NAMES
from sb3_pgfdc.agent.export.network import get_category_counts
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.common.spaces import get_finite_bounds, get_subspaces
from sb3_pgfdc.common.transitions import Obs, get_leaves, index_obs, map_obs

EPISODE_COUNT, STEP_COUNT = 5, 8
# As a fraction of the range of a Box action.
ACTION_TOLERANCE = 1e-3
# Rounding may decide between two discrete actions whose logits are almost equal.
MAX_MISMATCH_FRACTION = 0.05
RESERVED_NAMES = ("state", "action_masks", *OUTPUT_NAMES)


@dataclass(frozen=True)
class ReferenceStep:
    """
    One step of ``EPISODE_COUNT`` episodes.

    :param observations: A batch for each observation input of the model
    :param masks: The input ``action_masks``, or nothing
    :param actions: The agent's deterministic actions
    """

    observations: dict[str, np.ndarray]
    masks: dict[str, np.ndarray]
    actions: np.ndarray

    def get_inputs(self, state: np.ndarray) -> dict[str, np.ndarray]:
        """Return the model's inputs for as many episodes as ``state`` has rows."""
        return {name: array[: len(state)] for name, array in (self.observations | {"state": state} | self.masks).items()}


def _sample_batch(space: Any, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        low, high, _ = get_finite_bounds(space)
        values = rng.uniform(low, high, (EPISODE_COUNT, len(low))).reshape(-1, *space.shape)
        return values.clip(space.low, space.high).astype(space.dtype)
    space = deepcopy(space)
    space.seed(int(rng.integers(2**31)))
    return np.array([space.sample() for _ in range(EPISODE_COUNT)], space.dtype)


def _sample_masks(space: spaces.Space, rng: np.random.Generator) -> np.ndarray:
    scores = [rng.random((EPISODE_COUNT, count)) for count in get_category_counts(space)]
    return np.hstack([score >= np.median(score, 1, keepdims=True) for score in scores])


def _get_input_names(obs: Obs) -> list[str]:
    if not isinstance(obs, dict):
        return ["observation"]
    return [f"observation.{key}" if key in RESERVED_NAMES else key for key in sorted(obs)]


def collect_reference_steps(agent: TrainedAgent, observation_space: spaces.Space) -> list[ReferenceStep]:
    """Run a deterministic copy of ``agent`` on random observations from ``observation_space``."""
    rng, state, steps = np.random.default_rng(0), None, []
    agents = [copy(agent) for _ in range(EPISODE_COUNT)]
    for episode_agent in agents:
        episode_agent.reset()
        episode_agent.deterministic = True
    for _ in range(STEP_COUNT):
        obs = map_obs(lambda space: _sample_batch(space, rng), get_subspaces(observation_space))
        masks = {"action_masks": _sample_masks(agent.policy.action_space, rng)} if agent.uses_action_masks else {}
        rows = [agents[index].preprocess_observation(index_obs(obs, index)) for index in range(EPISODE_COUNT)]
        actions, state = agents[0].predict_batch(map_obs(lambda *arrays: np.stack(arrays), *rows), state, **masks)
        steps.append(ReferenceStep(dict(zip(_get_input_names(obs), get_leaves(obs), strict=True)), masks, actions))
    return steps


def _create_session(model: onnx.ModelProto) -> Any:
    try:
        import onnxruntime
    except ImportError:  # It is optional, because it has no wheel for some Python versions.
        from onnx.reference import ReferenceEvaluator

        return ReferenceEvaluator(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def verify_model(
    model: onnx.ModelProto, steps: Sequence[ReferenceStep], action_space: spaces.Space, state_size: int, deterministic: bool
) -> None:
    """
    Raise ``ValueError`` unless ``model`` reproduces ``steps``, at two batch sizes.

    :param model: The converted agent
    :param steps: Result of ``collect_reference_steps``
    :param action_space: The env's action space
    :param state_size: Number of elements of the state of one episode
    :param deterministic: If false, the actions are only required to have the right shape and to be finite
    """
    session, is_box = _create_session(model), isinstance(action_space, spaces.Box)
    tolerance = ACTION_TOLERANCE * (action_space.high - action_space.low) if isinstance(action_space, spaces.Box) else 0
    mismatches: list[bool] = []
    for batch_size in (EPISODE_COUNT, 1):
        state = np.zeros((batch_size, state_size), np.float32)
        for step in steps:
            actions, state = session.run(list(OUTPUT_NAMES), step.get_inputs(state))
            expected = step.actions[:batch_size]
            if actions.shape != expected.shape or state.shape != (batch_size, state_size):
                raise ValueError(f"a batch of {batch_size} gave outputs of shapes {actions.shape} and {state.shape}")
            if not np.isfinite(actions).all():
                raise ValueError("its actions are not finite")
            mismatches += (np.abs(actions - expected) > tolerance).reshape(batch_size, -1).any(1).tolist()
    if deterministic and np.mean(mismatches) > (0 if is_box else MAX_MISMATCH_FRACTION):
        raise ValueError(f"{sum(mismatches)} of its {len(mismatches)} test actions differ from the agent's")
