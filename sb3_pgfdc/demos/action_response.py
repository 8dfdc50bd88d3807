"""
Tests whether an environment responds to actions as a demonstration shows, without setting the environment's state.

A model that fails to predict a demonstration proves nothing, because the demonstration may visit other states or the
environment may be stochastic. A fault is therefore reported only if a specific correction of the recorded actions
predicts the demonstration far better than the recorded actions do.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_leaf_spaces, is_large_image
from sb3_pgfdc.demos.dynamics_model import DynamicsModel
from sb3_pgfdc.demos.probe import CheckResult, EnvProbe, Rollout

RANDOM_ROLLOUT_COUNT = 8
RANDOM_ROLLOUT_STEPS = 8
MIN_RANDOM_STEPS = 32
CONTROL_ROLLOUT_COUNT = 4
CONTROL_STEPS = 12
# The model's error on a demonstration must be this many times its error on each control rollout.
CONTROL_ERROR_RATIO = 6
MAX_STATE_SIZE = 128
# Up to this action size, a correction may mix the elements of an action. Above it, each is only scaled and shifted.
MAX_MIXED_ACTION_SIZE = 6
# A step supports a correction if the correction divides its prediction error by this factor.
ERROR_REDUCTION = 3
# A step is informative if the correction changes its prediction by this many standard deviations of the model's noise.
NOISE_FACTOR = 4
MIN_SUPPORT_FRACTION = 0.75
MIN_INFORMATIVE_STEPS = 4
# A difference between two responses below this fraction of their size is not reported.
MIN_RELATIVE_DIFFERENCE = 0.25

LATE_OBSERVATIONS_CAUSE = (
    "Its observations were probably saved one step late. Row t must have the observation from before action t, starting "
    "with the one that reset() returned, and the action that was applied next."
)
EARLY_ACTIONS_CAUSE = (
    "Its actions were probably saved one step early. Row t must have the action that was applied directly after observation t."
)

ACTION_UNITS_CAUSE = (
    "They are probably in other units or in another order, or were recorded with another control frequency. Convert them to "
    "the values that env.step() takes, or apply the wrapper that they were recorded with, such as RescaleAction."
)


class _Steps(NamedTuple):
    """Steps of rollouts. ``mask`` has one element per step and modeled output, and is true where the model applies."""

    states: np.ndarray
    actions: np.ndarray
    changes: np.ndarray
    mask: np.ndarray


def _compute_norms(values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values, axis=1)


def _make_steps(model: DynamicsModel, rollout: Rollout) -> _Steps:
    states, changes = rollout.states[:-1], model.measure_changes(rollout.states)
    # An element that does not move although it should is blocked, for example by a wall or by a joint limit.
    is_blocked = np.abs(changes) < 0.05 * np.abs(model.predict_changes(states, rollout.actions))
    mask = model.is_in_domain(states) & ~is_blocked
    if isinstance(model.action_space, spaces.Discrete):
        mask &= np.isin(rollout.actions, model.known_actions)[:, None]
    return _Steps(states, rollout.actions, changes, mask)


def _compute_errors(model: DynamicsModel, steps: _Steps, actions: np.ndarray) -> np.ndarray:
    return (steps.changes - model.predict_changes(steps.states, actions)) * steps.mask


def _find_informative_steps(errors: np.ndarray, corrected_errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return (np.abs(errors - corrected_errors) > NOISE_FACTOR * noise).any(1)


def _supports_correction(errors: np.ndarray, corrected_errors: np.ndarray) -> bool:
    """Check whether a correction explains nearly all of these informative steps."""
    is_explained = ERROR_REDUCTION * _compute_norms(corrected_errors) < _compute_norms(errors)
    return len(errors) >= MIN_INFORMATIVE_STEPS and is_explained.mean() >= MIN_SUPPORT_FRACTION


def _is_shifted_in_time(model: DynamicsModel, demos: Sequence[_Steps], offset: int) -> bool:
    """Check whether the step from row t was caused by the action of row ``t + offset``."""
    for use_differences in (False, True):
        error_pairs = []
        for steps in demos:
            # Differencing cancels the model's slowly varying bias, so it also applies outside the model's domain.
            steps = steps._replace(mask=np.ones_like(steps.mask)) if use_differences else steps
            pair = np.array([_compute_errors(model, steps, np.roll(steps.actions, -shift, 0))[1:-1] for shift in (0, offset)])
            error_pairs.append(np.diff(pair, axis=1) if use_differences else pair)
        errors, corrected_errors = np.concatenate(error_pairs, axis=1)
        is_informative = _find_informative_steps(errors, corrected_errors, model.noise)
        if _supports_correction(errors[is_informative], corrected_errors[is_informative]):
            # The shifted actions must also predict the remaining steps.
            typical_error = np.median(_compute_norms(errors[is_informative]))
            if ERROR_REDUCTION * np.quantile(_compute_norms(corrected_errors), MIN_SUPPORT_FRACTION) < typical_error:
                return True
    return False


def _fit_affine_correction(model: DynamicsModel, steps: _Steps, errors: np.ndarray) -> np.ndarray:
    """Return the errors that remain after the least-squares affine map of continuous actions."""
    gains, inputs = model.compute_gains(steps.states)[..., 1:] * steps.mask[..., None], model.encode_actions(steps.actions)
    action_size = gains.shape[2]
    is_free = np.column_stack([np.ones(action_size, bool), np.eye(action_size, dtype=bool)])
    is_free |= action_size <= MAX_MIXED_ACTION_SIZE
    output_indices, input_indices = np.nonzero(is_free)
    design = gains[..., output_indices] * inputs[:, None, input_indices]
    return errors - design @ np.linalg.lstsq(design.reshape(errors.size, -1), errors.ravel())[0]


def _fit_relabeling(model: DynamicsModel, steps: _Steps) -> np.ndarray:
    """Return the errors that remain after each discrete action is replaced with the one that predicts its steps best."""
    errors = np.array([_compute_errors(model, steps, np.full_like(steps.actions, action)) for action in model.known_actions])
    corrected_errors = np.zeros_like(steps.changes)
    for action in np.unique(steps.actions):
        candidates = errors[:, steps.actions == action]
        corrected_errors[steps.actions == action] = candidates[np.abs(candidates).sum((1, 2)).argmin()]
    return corrected_errors


def _passes_control(probe: EnvProbe, model: DynamicsModel, actions: np.ndarray, max_error: float) -> bool:
    """Check that the model predicts the env's own response to ``actions`` after new resets, which may draw new parameters."""
    compared_step_count = 0
    for seed in range(RANDOM_ROLLOUT_COUNT, RANDOM_ROLLOUT_COUNT + CONTROL_ROLLOUT_COUNT):
        rollout = probe.replay_actions(seed, actions, skip_masked=True)
        if len(rollout.actions):
            steps = _make_steps(model, rollout)
            errors = _compute_norms(_compute_errors(model, steps, steps.actions))[steps.mask.any(1)]
            if len(errors) and np.quantile(errors, 0.8) > max_error:
                return False
            compared_step_count += len(errors)
    return compared_step_count >= MIN_INFORMATIVE_STEPS


def _diagnose_action_encoding(probe: EnvProbe, model: DynamicsModel, demos: Sequence[_Steps]) -> str | None:
    """Describe the fault if the recorded actions have other units, another order or other numbers than the env's."""
    steps = _Steps(*map(np.concatenate, zip(*demos, strict=True)))
    errors = _compute_errors(model, steps, steps.actions)
    is_discrete = isinstance(model.action_space, spaces.Discrete)
    corrected_errors = _fit_relabeling(model, steps) if is_discrete else _fit_affine_correction(model, steps, errors)

    passive_changes = model.compute_gains(steps.states)[..., 0]
    actual_effects = (steps.changes - passive_changes) * steps.mask
    effects, corrected_effects = actual_effects - errors, actual_effects - corrected_errors
    effect_sizes = np.maximum(np.abs(effects), np.abs(corrected_effects))
    is_active = (effect_sizes > NOISE_FACTOR * model.noise).any(1)
    is_informative = _find_informative_steps(errors, corrected_errors, model.noise)
    is_informative &= (np.abs(errors - corrected_errors) > MIN_RELATIVE_DIFFERENCE * effect_sizes + model.noise).any(1)
    rows = np.flatnonzero(is_active & is_informative)
    if 2 * len(rows) < is_active.sum() or not _supports_correction(errors[rows], corrected_errors[rows]):
        return None
    # A response that changes during the episode, for example under a load, is right at first.
    if not is_discrete and is_informative[is_active][:MIN_INFORMATIVE_STEPS].mean() < 0.5:
        return None
    demo_error = np.median(_compute_norms(errors[rows]))
    if not _passes_control(probe, model, steps.actions[rows[0] :][:CONTROL_STEPS], demo_error / CONTROL_ERROR_RATIO):
        return None

    finding = "the env responds to its actions differently than its observations show"
    if is_discrete:
        return f"{finding}. Its actions are probably numbered differently. Renumber them as in the env's action space."
    gain = np.median((actual_effects * effects)[rows].sum(1) / np.maximum(np.square(effects[rows]).sum(1), 1e-12))
    if _supports_correction(errors[rows], (actual_effects - gain * effects)[rows]):
        finding = f"its actions have {gain:.2g} times the effect that they have in the env"
    return f"{finding}. {ACTION_UNITS_CAUSE}"


def _describe_agreement(model: DynamicsModel, demos: Sequence[_Steps]) -> str | None:
    """Describe the agreement if the model predicts the effect of the recorded actions on most steps where they have one."""
    steps = _Steps(*map(np.concatenate, zip(*demos, strict=True)))
    errors = _compute_errors(model, steps, steps.actions)
    actual_effects = (steps.changes - model.compute_gains(steps.states)[..., 0]) * steps.mask
    effect_sizes = np.maximum(np.abs(actual_effects), np.abs(actual_effects - errors))
    is_active = effect_sizes > NOISE_FACTOR * model.noise
    agrees = _compute_norms(errors * is_active) < MIN_RELATIVE_DIFFERENCE * _compute_norms(effect_sizes * is_active)
    step_count = is_active.any(1).sum()
    if step_count < MIN_INFORMATIVE_STEPS or agrees.sum() < MIN_SUPPORT_FRACTION * step_count:
        return None
    return (
        f"its actions change {is_active.any(0).sum()} of {steps.states.shape[1]} observation elements as random actions in "
        f"the env predict, within {MIN_RELATIVE_DIFFERENCE:.0%}, on {agrees.sum()} of {step_count} comparable steps"
    )


def check_action_response(probe: EnvProbe, demos: Sequence[Rollout]) -> CheckResult:
    """
    Compare demonstrations with the environment's response to random actions.

    Only vector observations with ``Box`` or ``Discrete`` actions are tested.

    :param probe: Probe of the environment
    :param demos: Steps of the demonstrations
    """
    action_space, demos = probe.env.action_space, [demo for demo in demos if len(demo.actions) >= MIN_INFORMATIVE_STEPS]
    leaf_spaces = [space for space in get_leaf_spaces(probe.env.observation_space) if not is_large_image(space)]
    has_vector = any(isinstance(space, spaces.Box | spaces.MultiDiscrete) for space in leaf_spaces)
    if not isinstance(action_space, spaces.Box | spaces.Discrete) or not demos:
        return CheckResult()
    if not has_vector or demos[0].states.shape[1] > MAX_STATE_SIZE:
        return CheckResult()
    rollouts = [probe.run_random_actions(seed, RANDOM_ROLLOUT_STEPS) for seed in range(RANDOM_ROLLOUT_COUNT)]
    rollouts = [rollout for rollout in rollouts if len(rollout.actions) and np.isfinite(rollout.states).all()]
    if sum(len(rollout.actions) for rollout in rollouts) < MIN_RANDOM_STEPS:
        return CheckResult()
    model = DynamicsModel(rollouts, action_space)
    if not len(model.output_indices):
        return CheckResult()
    demo_steps = [_make_steps(model, demo) for demo in demos]
    for offset, row, cause in ((1, "next", LATE_OBSERVATIONS_CAUSE), (-1, "previous", EARLY_ACTIONS_CAUSE)):
        # If observation t is the result of action t, the step from row t to row t + 1 was caused by action t + 1.
        if _is_shifted_in_time(model, demo_steps, offset):
            return CheckResult(f"its observations change as the env responds to the action of the {row} row. {cause}")
    if fault := _diagnose_action_encoding(probe, model, demo_steps):
        return CheckResult(fault)
    return CheckResult(confirmation=_describe_agreement(model, demo_steps))
