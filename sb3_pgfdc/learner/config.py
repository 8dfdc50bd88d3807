"""Hyperparameters of the learner."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self


@dataclass(frozen=True)
class LearnerConfig:
    """
    The ``learner_kwargs`` of ``RelationalPolicy``. A value of 0 or ``False`` disables a component.

    :param use_relations: Whether to search for relations. They feed the features, the shaping and the tracking teacher.
    :param use_clock: Whether the actor may become a time-indexed correction to the demonstration
    :param use_truncation: Whether to end training episodes early, once they have succeeded or take unusually long
    :param use_dagger: Whether the best teacher labels the states of the network's episodes
    :param use_tuning: Whether an evolution strategy improves the actions of a teacher with a clock
    :param shaping_weight: Weight of the relations' potential, relative to a success
    :param q_weight: Mean norm of the critic's gradient with respect to the action, if no teacher succeeds
    :param cloning_updates_per_step: Updates by behavior cloning alone per env step, with a teacher that always succeeds
    :param exploration_noise: Typical norm of the exploration noise, for actions in [-1, 1]
    :param input_noise: Noise on the standardized elements in behavior cloning. It makes the actor rely on the relations.
    :param n_steps: Number of steps of the critic's returns
    """

    use_relations: bool = True
    use_clock: bool = True
    use_truncation: bool = True
    use_dagger: bool = True
    use_tuning: bool = True
    shaping_weight: float = 0.3
    q_weight: float = 0.5
    cloning_updates_per_step: float = 0.5
    exploration_noise: float = 0.5
    input_noise: float = 0.2
    n_steps: int = 4

    @classmethod
    def from_kwargs(cls, learner_kwargs: dict[str, Any]) -> Self:
        """Build a config, raising ``ValueError`` for an invalid entry."""
        names = [field.name for field in fields(cls)]
        for name, value in learner_kwargs.items():
            if name not in names:
                raise ValueError(f"`learner_kwargs` has the unknown key {name!r}. Valid keys: {', '.join(names)}.")
            if not (isinstance(value, Real) and float(value) >= (name == "n_steps")):
                raise ValueError(
                    f"`learner_kwargs[{name!r}]` must be a number of at least {int(name == 'n_steps')}, got {value!r}."
                )
        return cls(**learner_kwargs)
