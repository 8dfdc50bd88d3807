"""The success rate that is reported to the user. It rests on evidence, and is unknown where there is none."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

import numpy as np

from sb3_pgfdc.common.success import EpisodeOutcome

DEFINE_SUCCESS_HINT = (
    'To define success, set a boolean info["is_success"] in the env, or pass --success KEY or --success module:function.'
)

SuccessRule = Callable[[EpisodeOutcome], bool | None]


class Evidence(StrEnum):
    """The source of a success rate, in order of precedence."""

    USER_CRITERION = "user_criterion"
    ENV_FLAG = "env_flag"
    FAMILY_RULE = "family_rule"
    TERMINAL_REWARD = "terminal_reward"
    NONE = "none"


@dataclass(frozen=True)
class SuccessReport:
    """
    The success of a set of evaluation episodes.

    :param evidence: Source of ``successes``
    :param description: Clause that names the evidence, or the reason why there is none
    :param successes: Whether each episode was successful at its last step; ``None`` if unknown
    :param any_step_successes: Whether each episode was successful at any step; ``None`` if unknown
    :param demo_success_rate: Success rate of the demonstrations by the same evidence; ``None`` if unknown
    """

    evidence: Evidence
    description: str
    successes: np.ndarray | None = None
    any_step_successes: np.ndarray | None = None
    demo_success_rate: float | None = None

    @property
    def success_rate(self) -> float | None:
        """Fraction of episodes that were successful at their last step."""
        return None if self.successes is None else float(self.successes.mean())

    @property
    def any_step_success_rate(self) -> float | None:
        """Fraction of episodes that were successful at any step."""
        return None if self.any_step_successes is None else float(self.any_step_successes.mean())


def _has_flag(outcome: EpisodeOutcome) -> bool:
    return outcome.success_flag is not None or outcome.any_step_flag is not None


def _compute_rate(results: Iterable[bool | None]) -> float | None:
    known_results = [bool(result) for result in results if result is not None]
    return fmean(known_results) if known_results else None


def _report_flags(
    evidence: Evidence, description: str, outcomes: Sequence[EpisodeOutcome], demo_outcomes: Sequence[EpisodeOutcome]
) -> SuccessReport:
    # Some environments set the flag only on success, so a missing flag is a failure.
    successes = np.array([bool(outcome.success_flag) for outcome in outcomes], bool)
    any_step_successes = successes | np.array([bool(outcome.any_step_flag) for outcome in outcomes], bool)
    demo_flags = [bool(demo.success_flag) for demo in demo_outcomes] if any(map(_has_flag, demo_outcomes)) else []
    return SuccessReport(evidence, description, successes, any_step_successes, _compute_rate(demo_flags))


def _report_rule(
    evidence: Evidence,
    description: str,
    rule: SuccessRule,
    outcomes: Sequence[EpisodeOutcome],
    demo_outcomes: Sequence[EpisodeOutcome],
) -> SuccessReport:
    successes = np.array([rule(outcome) for outcome in outcomes], bool)
    return SuccessReport(evidence, description, successes, successes, _compute_rate(map(rule, demo_outcomes)))


def _find_goal_reward(outcomes: Sequence[EpisodeOutcome], demo_outcomes: Sequence[EpisodeOutcome]) -> float | None:
    """
    Return the terminal reward that identifies success, or ``None`` if the rewards have more than one interpretation.

    It must be the only positive reward. The agent may have found just a distractor, so the value also needs
    confirmation: from the convention of 1 for success and 0 otherwise, or from a demonstration that ends with it.
    """
    all_outcomes = [*outcomes, *demo_outcomes]
    rewarded = [outcome for outcome in all_outcomes if outcome.final_reward > 0]
    terminal_rewards = {outcome.final_reward for outcome in rewarded}
    if len(terminal_rewards) != 1 or any(outcome.max_reward > 0 for outcome in all_outcomes):
        return None
    # An episode that collects the reward may still be truncated, lose more than it gains, or be marked as a failure.
    if not all(outcome.terminated and outcome.episode_return > 0 for outcome in rewarded):
        return None
    if any(demo.success_flag not in (None, demo.final_reward > 0) for demo in demo_outcomes):
        return None
    (goal_reward,) = terminal_rewards
    is_binary = all(outcome.min_reward == 0 and outcome.final_reward in (0, 1) for outcome in all_outcomes)
    # A reward below 1 is commonly partial credit, which a failed demonstration also receives.
    is_demonstrated = any(demo.final_reward > 0 and (goal_reward >= 1 or demo.success_flag) for demo in demo_outcomes)
    return goal_reward if is_binary or is_demonstrated else None


def assess_success(
    outcomes: Sequence[EpisodeOutcome],
    demo_outcomes: Sequence[EpisodeOutcome] = (),
    *,
    user_criterion: str | None = None,
    family_rule: SuccessRule | None = None,
    previous_outcomes: Sequence[EpisodeOutcome] = (),
    max_training_reward: float = 0.0,
) -> SuccessReport:
    """
    Determine which episodes succeeded, from the first kind of ``Evidence`` that is available.

    :param outcomes: Episodes to assess, from ``OutcomeRecorder``
    :param demo_outcomes: Outcomes of the demonstrations that have rewards
    :param user_criterion: Name of the criterion, if the episodes ran in a ``SuccessWrapper``
    :param family_rule: Success rule of the environment's family. It returns ``None`` where it does not apply.
    :param previous_outcomes: Other episodes of the same environment, which contribute evidence but are not assessed
    :param max_training_reward: Largest reward of any training step. A smaller terminal reward may be a distractor.
    """
    observed = [*outcomes, *previous_outcomes]
    has_flag = any(map(_has_flag, observed))
    if user_criterion is not None:
        if not has_flag:
            return SuccessReport(Evidence.NONE, f"the success key {user_criterion!r} was not in info at any step")
        # The flags of the demonstrations may have been recorded under another criterion.
        return _report_flags(Evidence.USER_CRITERION, f"the criterion --success {user_criterion}", outcomes, ())

    # A progress value is exactly 0 or 1 at some steps, so one other value disqualifies the entry in all episodes.
    has_invalid_flag = any(outcome.has_invalid_flag for outcome in observed)
    if has_flag and not has_invalid_flag:
        return _report_flags(Evidence.ENV_FLAG, "the env's success flag in info", outcomes, demo_outcomes)
    if family_rule is not None and all(family_rule(outcome) is not None for outcome in outcomes):
        return _report_rule(Evidence.FAMILY_RULE, "the success rule of the env's family", family_rule, outcomes, demo_outcomes)
    goal_reward = _find_goal_reward(observed, demo_outcomes)
    if goal_reward is not None and goal_reward >= max_training_reward:
        description = f"the terminal reward {goal_reward:g}, which is the only positive reward observed"
        return _report_rule(
            Evidence.TERMINAL_REWARD, description, lambda outcome: outcome.final_reward > 0, outcomes, demo_outcomes
        )

    flag_problem = "the env's success entry in info is not boolean" if has_invalid_flag else "the env reports no success flag"
    has_rewards = any(outcome.min_reward or outcome.max_reward or outcome.final_reward for outcome in outcomes)
    reward_problem = "its rewards do not identify success" if has_rewards else "every reward of the agent was 0"
    return SuccessReport(Evidence.NONE, f"{flag_problem}, and {reward_problem}")
