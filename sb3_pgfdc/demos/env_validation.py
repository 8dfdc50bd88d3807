"""Validation of demonstrations against an environment's time limit, initial observations and response to actions."""

import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import check_space, get_leaf_spaces, is_large_image
from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.demos.action_response import LATE_OBSERVATIONS_CAUSE, check_action_response
from sb3_pgfdc.demos.episode import Episode, flatten_dict
from sb3_pgfdc.demos.first_steps import check_first_steps
from sb3_pgfdc.demos.formats.names import ColumnSelection, to_dotted_name
from sb3_pgfdc.demos.loading import load_source
from sb3_pgfdc.demos.probe import CheckResult, EnvProbe, Rollout, stack_obs
from sb3_pgfdc.demos.validation import EnvMismatchWarning, validate_episodes, warn_about_failures

RESET_COUNT = 8
# Resets that must all agree before a part of the initial state counts as fixed.
CONFIRMATION_RESET_COUNT = 128
# Steps of a demonstration that are replayed if a reset gives its initial observation.
REPLAY_STEPS = 16
# Steps that must all repeat exactly before the environment counts as deterministic. They are spread over many repeats of
# a short prefix, so only a mismatch within the first MAX_MISMATCH_STEP steps is reported.
DETERMINISM_STEPS = 112
MAX_MISMATCH_STEP = 4
# Size of the sample of the demonstrations that is compared with the environment.
MAX_EPISODES = 16
MAX_STEPS_PER_EPISODE = 300
# Two states differ if their distance exceeds this fraction of the distance that one step covers.
STEP_TOLERANCE = 0.25
# A replay reproduces a demonstration if each element is within this fraction of its largest change in one step.
REPLAY_TOLERANCE = 0.05

BOUNDARY_HINT = "mark the last step of each episode in an array dones, or add an array lengths"


class ValidatedDemos(NamedTuple):
    """
    Result of ``load_demos_for_env``.

    :param episodes: Episodes in the environment's spaces
    :param probe_step_count: Environment steps that the validation took
    :param response_confirmation: What agreed with the environment's response to the actions. ``None`` if that check
        found a fault, was inconclusive or was not possible.
    :param has_unchecked_images: Whether the observation contains images, whose contents are never compared
    """

    episodes: list[Episode]
    probe_step_count: int
    response_confirmation: str | None
    has_unchecked_images: bool


def sample_initial_obs(env: gym.Env, seed: int = 0) -> Obs:
    """
    Return a batch of ``RESET_COUNT`` initial observations.

    :param env: Environment to reset
    :param seed: Seed of the first reset
    """
    return stack_obs(deepcopy(env.reset(seed=seed + index)[0]) for index in range(RESET_COUNT))


def load_demos_for_env(
    source: Any,
    env: gym.Env,
    obs_keys: Sequence[str] | None = None,
    action_key: str | None = None,
    requires_reward: bool = False,
) -> ValidatedDemos:
    """
    Load demonstrations, convert them to an environment's spaces, and check that it could have produced them.

    Certain faults raise ``ValueError``. Faults that are inferred from the environment's behavior issue an
    ``EnvMismatchWarning`` with their likely cause. The checks usually take about 100 steps or fewer, and at most 250.

    :param source: Any source accepted by ``load_demonstrations``
    :param env: Environment to reset and step. It must not be used for training, and its state is never set.
    :param obs_keys: As for ``load_demonstrations``
    :param action_key: As for ``load_demonstrations``
    :param requires_reward: As for ``warn_about_failures``. A positive ``reward_threshold`` in the env's spec implies it.
    """
    check_space(env.observation_space)
    check_space(env.action_space)
    episodes = _apply_flatten_order(load_source(source, ColumnSelection(obs_keys, action_key, env.observation_space)), env)
    initial_obs = sample_initial_obs(env)
    episodes = validate_episodes(episodes, env.observation_space, env.action_space, initial_obs)
    warn_about_failures(episodes, requires_reward or (getattr(env.unwrapped.spec, "reward_threshold", None) or 0) > 0)
    probe = EnvProbe(env)
    _check_time_limit(probe, episodes)
    sample = episodes[:: -(-len(episodes) // MAX_EPISODES)]
    demos = [probe.convert_episode(episode, MAX_STEPS_PER_EPISODE) for episode in sample]
    demos = [demo for demo in demos if len(demo.actions) and demo.states.size]
    result = _check_demos(probe, demos, probe.flatten_obs(initial_obs)) if demos else CheckResult()
    if result.fault:
        sources = ", ".join(name for name, _ in groupby(episode.source for episode in sample))
        warnings.warn(f"{sources}: {result.fault}", EnvMismatchWarning, stacklevel=1)
    has_images = any(map(is_large_image, get_leaf_spaces(env.observation_space)))
    return ValidatedDemos(episodes, probe.step_count, result.confirmation, has_images)


def _iter_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _apply_flatten_order(episodes: list[Episode], env: gym.Env) -> list[Episode]:
    """If ``FlattenObservation`` concatenates exactly the keys of an episode, concatenate them in the same order."""
    inner_spaces = [w.env.observation_space for w in _iter_wrappers(env) if isinstance(w, gym.wrappers.FlattenObservation)]
    if not inner_spaces or not isinstance(inner_spaces[-1], spaces.Dict):
        return episodes
    env_keys = list(flatten_dict(inner_spaces[-1]))

    def set_key_order(episode: Episode) -> Episode:
        keys = {to_dotted_name(key): key for key in episode.obs} if isinstance(episode.obs, dict) else {}
        return replace(episode, obs_keys=tuple(keys[key] for key in env_keys)) if set(keys) == set(env_keys) else episode

    return list(map(set_key_order, episodes))


def _check_time_limit(probe: EnvProbe, episodes: Sequence[Episode]) -> None:
    limits = [w._max_episode_steps for w in _iter_wrappers(probe.env) if isinstance(w, gym.wrappers.TimeLimit)]
    episode = max(episodes, key=len)
    if not limits or len(episode) <= min(limits):
        return
    limit = min(limits)
    finding = f"{episode.source}: it has an episode of {len(episode):,} steps, but the env's time limit is {limit:,}."
    states = probe.convert_episode(episode, 10 * limit).states
    distances = np.linalg.norm(np.diff(states, axis=0) / np.maximum(np.ptp(states, axis=0), 1e-12), axis=1)
    is_jump = distances > 2 * np.quantile(distances, 0.95)
    if len(episode) >= 2 * limit and is_jump.any():
        raise ValueError(
            f"{finding} Its observations jump, as at a reset, so it is probably several episodes: {BOUNDARY_HINT}. If it is "
            f"one episode, pass --env-kwargs max_episode_steps:{len(episode)}."
        )
    warnings.warn(
        f"{finding} If it is one episode, raise the limit with --env-kwargs max_episode_steps:{len(episode)}. If it is "
        f"several, {BOUNDARY_HINT}. If a Gymnasium vector env recorded it, remove the reset step after each episode.",
        EnvMismatchWarning,
        stacklevel=1,
    )


def _check_demos(probe: EnvProbe, demos: Sequence[Rollout], initial_states: np.ndarray) -> CheckResult:
    """Return the first conclusive result. Row i of ``initial_states`` is the state after ``reset(seed=i)``."""
    if fault := _diagnose_initial_states(probe, demos, initial_states):
        return CheckResult(fault)
    demo = demos[0]
    has_same_start = np.isclose(initial_states, demo.states[0], rtol=1e-4, atol=1e-6).all(1)
    if has_same_start.all():
        return _check_fixed_start(probe, demos)
    if (result := check_action_response(probe, demos)).is_conclusive:
        return result
    if has_same_start.any():
        # A mismatch proves nothing here, because the hidden state may differ.
        replay = probe.replay_actions(int(has_same_start.argmax()), demo.actions[:REPLAY_STEPS])
        if confirmation := _describe_reproduction(probe, replay, demo):
            return CheckResult(confirmation=confirmation)
    return check_first_steps(probe, demo)


def _check_fixed_start(probe: EnvProbe, demos: Sequence[Rollout]) -> CheckResult:
    """Every reset gives the first demonstration's initial observation, so a replay is directly comparable."""
    demo = demos[0]
    replay = probe.replay_actions(0, demo.actions[:REPLAY_STEPS])
    if confirmation := _describe_reproduction(probe, replay, demo):
        return CheckResult(confirmation=confirmation)
    result, mismatch_step = check_action_response(probe, demos), _find_first_mismatch(replay, demo)
    if result.fault is None and mismatch_step and (fault := _diagnose_replay(probe, replay, demo, mismatch_step)):
        return CheckResult(fault)
    return result


def _describe_reproduction(probe: EnvProbe, replay: Rollout, demo: Rollout) -> str | None:
    """Describe the agreement if ``replay`` reproduces the first steps of ``demo``, and these can show a fault."""
    states = demo.states[: REPLAY_STEPS + 1]
    step_sizes = np.abs(np.diff(states, axis=0)).max(0)
    # Zero is the same action in any unit.
    has_only_zeros = isinstance(probe.env.action_space, spaces.Box) and not replay.actions.any()
    if len(replay.states) < len(states) or not step_sizes.any() or has_only_zeros:
        return None
    if not np.allclose(replay.states, states, rtol=1e-4, atol=REPLAY_TOLERANCE * step_sizes + 1e-5):
        return None
    return f"replaying the first {len(replay.actions)} action(s) of an episode reproduces its observations"


def _diagnose_initial_states(probe: EnvProbe, demos: Sequence[Rollout], initial_states: np.ndarray) -> str | None:
    """Compare the elements that have the same value after every reset with the first observation of each demonstration."""
    demo_starts = np.array([demo.states[0] for demo in demos])
    step_sizes = np.array([np.abs(np.diff(demo.states[: MAX_MISMATCH_STEP + 1], axis=0)).max(0) for demo in demos])
    tolerances = STEP_TOLERANCE * step_sizes + 1e-3 * np.abs(demo_starts) + 1e-5
    # Static elements are ignored: an env may draw its layout once, when it is constructed.
    differs = (np.abs(demo_starts - initial_states[0]) > tolerances) & (step_sizes > 0)

    def find_fixed_elements(states: np.ndarray) -> np.ndarray | None:
        is_fixed = np.ptp(states, axis=0) < 1e-9
        return is_fixed if (differs & is_fixed).any(1).mean() >= 0.5 else None

    if find_fixed_elements(initial_states) is None:
        return None
    initial_states = probe.sample_initial_states(range(CONFIRMATION_RESET_COUNT))
    # If single resets have values that no other has, a demonstration may have such values too.
    has_rare_values = np.isin((initial_states != np.median(initial_states, axis=0)).sum(0), (1, 2)).any()
    if has_rare_values or (is_fixed := find_fixed_elements(initial_states)) is None:
        return None

    demo_index = int((differs & is_fixed).any(1).argmax())
    elements, demo = np.flatnonzero(differs[demo_index] & is_fixed), demos[demo_index]
    finding = (
        f"element {elements[0]} of its first observation is {demo.states[0, elements[0]]:.4g}, but the env always starts "
        f"with {initial_states[0, elements[0]]:.4g}."
    )
    second_states = np.array([probe.replay_actions(seed, demo.actions[:1]).states[-1] for seed in range(RESET_COUNT)])
    distances = np.abs(second_states - demo.states[0]).min(0)
    if (distances <= tolerances[demo_index] + np.ptp(second_states, axis=0) / 4)[elements].all():
        return f"{finding} The env gives such a value after the first action. {LATE_OBSERVATIONS_CAUSE}"
    if is_fixed.all():
        return (
            f"{finding} It was probably recorded with other --env-kwargs or wrappers, or its first steps are missing. Record "
            "each episode from reset(), on this env."
        )
    return None


def _find_first_mismatch(replay: Rollout, demo: Rollout) -> int | None:
    """Return the number of the first step after which the two rollouts differ."""
    demo_states = demo.states[: len(replay.states)]
    step_sizes = np.maximum(*(np.linalg.norm(np.diff(states, axis=0), axis=1) for states in (replay.states, demo_states)))
    differs = np.linalg.norm(replay.states - demo_states, axis=1)[1:] > STEP_TOLERANCE * step_sizes + 1e-4
    return int(differs.argmax()) + 1 if differs.any() else None


def _diagnose_replay(probe: EnvProbe, replay: Rollout, demo: Rollout, mismatch_step: int) -> str | None:
    """Report a replay that differs from its demonstration, if the environment is deterministic up to that step."""
    is_final_step = replay.terminated and mismatch_step == len(replay.actions)
    hides_reset = is_final_step and np.array_equal(demo.states[mismatch_step], demo.states[0])
    if mismatch_step > MAX_MISMATCH_STEP and not hides_reset:
        return None
    for seed in range(1, DETERMINISM_STEPS // mismatch_step + 1):
        if not np.array_equal(
            probe.replay_actions(seed, demo.actions[:mismatch_step]).states, replay.states[: mismatch_step + 1]
        ):
            return None
    if hides_reset:
        return (
            f"the env terminates after its first {mismatch_step} actions, but the demonstration continues from the initial "
            f"state. It is probably several episodes: {BOUNDARY_HINT}."
        )
    return (
        f"replaying its actions gives another observation after action {mismatch_step}, and does so in every attempt. Its "
        "actions are probably numbered or scaled differently, are misaligned with the observations by one step, or were "
        "recorded with other --env-kwargs or wrappers. Convert them, or record it again on this env."
    )
