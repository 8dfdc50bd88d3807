"""
Compares the first steps of a demonstration with replays of its actions from other initial states.

This needs no model of the dynamics. It uses only the changes that the actions cause and that vary little between resets, such
as those of a robot that always starts in nearly the same pose.
"""

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_finite_bounds
from sb3_pgfdc.demos.action_response import ACTION_UNITS_CAUSE, MIN_RELATIVE_DIFFERENCE
from sb3_pgfdc.demos.probe import CheckResult, EnvProbe, Rollout

STEP_COUNT = 4
# A mismatch must persist up to the last count, because the env may draw other parameters in some episodes.
REPLAY_COUNTS = (6, 24)
# A change is compared if the effect of the actions on it is this many times its range over the resets.
MIN_EFFECT_RATIO = 4
# Effects below this fraction of an element's magnitude may be rounding errors.
MIN_RELATIVE_EFFECT = 1e-4
# An element is blocked, for example by a wall, if it changes by less than this fraction of its change in the replays.
BLOCKED_FRACTION = 0.02
# Fractions of the compared changes: those of all steps that must agree, and those of each step that must differ.
MIN_AGREEMENT_FRACTION, MIN_MISMATCH_FRACTION = 0.9, 0.6


def _compare_changes(demo_states: np.ndarray, replay_states: np.ndarray, neutral_states: np.ndarray) -> CheckResult:
    """``replay_states`` has one rollout per reset. ``neutral_states`` has the first reset's rollout with neutral actions."""
    demo_changes, replay_changes, neutral_changes = (
        np.diff(states, axis=-2) for states in (demo_states, replay_states, neutral_states)
    )
    changes, spreads = np.median(replay_changes, axis=0), np.ptp(replay_changes, axis=0)
    effects, errors = replay_changes[0] - neutral_changes, demo_changes - changes
    effect_sizes = np.maximum(np.abs(effects), np.abs(effects + errors))
    resolution = MIN_RELATIVE_EFFECT * np.abs(demo_states).max(0) + 1e-6
    is_compared = (np.abs(effects) > resolution) & (effect_sizes > MIN_EFFECT_RATIO * spreads)
    is_compared &= np.abs(demo_changes) > BLOCKED_FRACTION * np.abs(changes)
    if not is_compared.any(1).all():
        return CheckResult()

    relative_errors = np.abs(errors) / np.maximum(effect_sizes, resolution)
    if (relative_errors[is_compared] < MIN_RELATIVE_DIFFERENCE).mean() >= MIN_AGREEMENT_FRACTION:
        return CheckResult(
            confirmation=f"the first {STEP_COUNT} actions of an episode change {is_compared.any(0).sum()} of "
            f"{changes.shape[1]} observation elements as they do after other resets, within {MIN_RELATIVE_DIFFERENCE:.0%}"
        )
    differs = is_compared & (np.abs(errors) > MIN_RELATIVE_DIFFERENCE * effect_sizes + spreads)
    # A demonstration that begins in another kind of state, for example in motion, may respond differently.
    initial_states = replay_states[:, 0]
    margins = 2 * np.ptp(initial_states, axis=0) + resolution
    has_usual_start = (np.abs(demo_states[0] - initial_states.mean(0)) <= margins)[is_compared.any(0)].all()
    if not has_usual_start or (differs.sum(1) < MIN_MISMATCH_FRACTION * is_compared.sum(1)).any():
        return CheckResult()
    return CheckResult(
        f"its first {STEP_COUNT} actions change the observation differently than they do after each of {len(replay_states)} "
        f"resets of the env. {ACTION_UNITS_CAUSE}"
    )


def check_first_steps(probe: EnvProbe, demo: Rollout) -> CheckResult:
    """
    Replay the first actions of a demonstration after several resets. Only ``Box`` actions are tested.

    :param probe: Probe of the environment
    :param demo: Steps of the demonstration
    """
    space, actions = probe.env.action_space, demo.actions[:STEP_COUNT]
    if not isinstance(space, spaces.Box) or len(actions) < STEP_COUNT:
        return CheckResult()
    low, high, _ = get_finite_bounds(space)
    neutral_action = ((low + high) / 2).reshape(space.shape).clip(space.low, space.high).astype(space.dtype)
    rollouts, result = [probe.replay_actions(0, [neutral_action] * STEP_COUNT)], CheckResult()
    for replay_count in REPLAY_COUNTS:
        rollouts += [probe.replay_actions(seed, actions) for seed in range(len(rollouts) - 1, replay_count)]
        if any(len(rollout.actions) < STEP_COUNT or not np.isfinite(rollout.states).all() for rollout in rollouts):
            return CheckResult()
        states = np.array([rollout.states for rollout in rollouts])
        result = _compare_changes(demo.states[: STEP_COUNT + 1], states[1:], states[0])
        if result.fault is None:
            break
    return result
