"""The values that the ``cloning`` argument of a wrapper accepts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

FRACTION_SUFFIXES = ("_fraction", "_probability", "_ratio", "_success_rate")
MAY_BE_ZERO = ("max_pretraining_updates", "demo_batch_size", "labeled_demo_batch_size", "subgoal_segment_length")


@dataclass(frozen=True)
class CloningConfig:
    """
    Hyperparameters of behavior cloning (BC). A batch mixes demonstrations, a teacher's labels and the agent's own steps.

    :param learning_rate: Initial learning rate. It decays in proportion to the model's own schedule.
    :param batch_size: Number of steps per update
    :param steps_per_update: Environment steps per update, for algorithms without a separate actor
    :param actor_updates_per_update: Updates of the algorithm per BC update, for SAC, TD3 and similar algorithms
    :param max_pretraining_updates: Limit of updates on the demonstrations before the first step. 0 disables pretraining.
    :param pretraining_loss_ratio: Pretraining stops when the loss has fallen to this fraction of its initial value
    :param plateau_window_updates: Pretraining also stops when the mean loss over this many updates stops decreasing
    :param demo_batch_size: Initial number of demonstration steps per batch, after pretraining
    :param demo_half_life_episodes: That number halves with this many self-imitation episodes
    :param demo_half_life_steps: It also halves with this many environment steps
    :param action_labelers: Dotted names of functions that build an ``ActionLabeler`` or return ``None``. The first that
        applies labels the agent's observations with the demonstrator's actions. An empty sequence disables labeling.
    :param labeled_demo_batch_size: Replaces ``demo_batch_size`` if a labeler applies
    :param labeled_demo_half_life_steps: Replaces ``demo_half_life_steps`` if a labeler applies
    :param label_fraction: Fraction of ``labeled_demo_batch_size`` that consists of the labeler's labels
    :param buffer_size: Capacity, in steps, of the self-imitation buffer and of the buffer of subgoal segments
    :param return_window_episodes: An episode is imitated if its return exceeds the median of this many previous episodes
    :param reliable_success_rate: Below this success rate, every success is imitated, whatever its return
    :param sparse_reward_steps: The steps before a positive reward are imitated if more than this many had no reward
    :param subgoal_segment_length: Number of steps before a subgoal that are imitated. 0 disables subgoal segments.
    :param max_self_imitation_fraction: Largest fraction of a batch that subgoal segments must leave to self-imitation
    :param label_noise_probability: With the ``Effects`` reward, probability of replacing an action of a subgoal segment
        with a uniformly random one, so that every action keeps being explored
    """

    __module__ = "sb3_pgfdc"

    learning_rate: float = 1e-3
    batch_size: int = 128
    steps_per_update: int = 128
    actor_updates_per_update: int = 2

    max_pretraining_updates: int = 3000
    pretraining_loss_ratio: float = 0.05
    plateau_window_updates: int = 250

    demo_batch_size: int = 16
    demo_half_life_episodes: float = 50
    demo_half_life_steps: float = 50_000

    action_labelers: tuple[str, ...] = ("sb3_pgfdc.teachers.registry.find_action_labeler",)
    labeled_demo_batch_size: int = 120
    labeled_demo_half_life_steps: float = 500_000
    label_fraction: float = 0.75

    buffer_size: int = 4000
    return_window_episodes: int = 50
    reliable_success_rate: float = 0.9
    sparse_reward_steps: int = 20

    subgoal_segment_length: int = 30
    max_self_imitation_fraction: float = 0.6
    label_noise_probability: float = 0.2

    def __post_init__(self) -> None:
        if not isinstance(self.action_labelers, list | tuple) or not all(isinstance(n, str) for n in self.action_labelers):
            raise ValueError(f"The cloning option action_labelers must list dotted names, got {self.action_labelers!r}.")
        object.__setattr__(self, "action_labelers", tuple(self.action_labelers))
        for field in fields(self):
            if field.type in (int, float):
                _check_number(field.name, getattr(self, field.name), is_integer=field.type is int)


def _check_number(name: str, value: Any, is_integer: bool) -> None:
    number = float(value) if isinstance(value, Integral if is_integer else Real) else math.nan
    if name.endswith(FRACTION_SUFFIXES):
        is_valid, expected = 0 <= number <= 1, "a number between 0 and 1"
    elif name in MAY_BE_ZERO:
        is_valid, expected = number >= 0, "a non-negative integer"
    else:
        is_valid, expected = number > 0, "a positive integer" if is_integer else "a positive number"
    if not is_valid:
        raise ValueError(f"The cloning option {name} must be {expected}, got {value!r}.")


DEFAULT_CLONING_CONFIG = CloningConfig()
type CloningOption = bool | CloningConfig | Mapping[str, Any]


def parse_cloning_option(cloning: CloningOption | None) -> CloningConfig | None:
    """Convert the ``cloning`` argument of a wrapper to a config, or to ``None`` if it disables cloning."""
    if isinstance(cloning, CloningConfig):
        return cloning
    if isinstance(cloning, Mapping):
        known_names = [field.name for field in fields(CloningConfig)]
        if unknown_names := [name for name in cloning if name not in known_names]:
            raise ValueError(f"cloning got the unknown options {unknown_names}. Choose from: {', '.join(known_names)}.")
        return replace(DEFAULT_CLONING_CONFIG, **cloning)
    if cloning not in (True, False, None):
        raise ValueError(f"cloning must be True, False, a CloningConfig or a dict of its options, got {cloning!r}.")
    return DEFAULT_CLONING_CONFIG if cloning else None
