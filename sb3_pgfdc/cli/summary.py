"""The evaluation summary: whether the agent solves its task, by which evidence, and what to try if it does not."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from sb3_pgfdc.agent.evaluation import (
    SOLVED_SUCCESS_RATE,
    Evaluation,
    get_fallback_limit,
    is_significantly_greater,
    pool_evidence,
)
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.metadata import AgentMetadata
from sb3_pgfdc.agent.run_directory import BEST_MODEL_FILE, load_curve_returns
from sb3_pgfdc.common.success_evidence import DEFINE_SUCCESS_HINT, Evidence
from sb3_pgfdc.teachers.policy import GuidedPolicy

if TYPE_CHECKING:
    from sb3_pgfdc.agent.training import TrainingRun

CURVE_FILE = "curve.png"
PARTLY_SOLVED_SUCCESS_RATE = 0.5
RECOMMENDED_DEMO_COUNT = 5


def format_evaluation_summary(
    agent: TrainedAgent,
    evaluation: Evaluation,
    network_evaluation: Evaluation | None,
    model_path: Path,
    can_render: bool,
    requested_episodes: int,
    network_episode_kind: str = "of the same episodes",
) -> str:
    """
    Return the text with which ``train`` and ``evaluate`` end.

    :param agent: The evaluated agent
    :param evaluation: Its evaluation
    :param network_evaluation: The evaluation of its network alone, if a teacher acts
    :param model_path: Its zip. The advice uses the earlier evaluations that are stored beside it.
    :param can_render: Whether the env can render a video
    :param requested_episodes: Number of episodes that the evaluation was asked for
    :param network_episode_kind: Which episodes ``network_evaluation`` ran, as text that follows their number
    """
    report, episode_count = evaluation.report, len(evaluation.outcomes)
    mode = "teacher" if agent.teacher else "greedy actions" if agent.deterministic else "sampled actions"
    rows = [("", "success rate", "return", "steps"), _format_row(f"agent, {mode}", evaluation)]
    if network_evaluation is not None:
        rows.append(_format_row("network alone", pool_evidence([network_evaluation, evaluation])[0]))
    if agent.metadata.demo_length is not None:
        demo_returns = [outcome.episode_return for outcome in agent.metadata.demo_outcomes]
        demo_return = f"{fmean(demo_returns):.3f}" if demo_returns else "not stored"
        rows.append(
            ("demonstration", _format_rate(report.demo_success_rate), demo_return, f"{agent.metadata.demo_length:.0f}")
        )
    lines = [_format_headline(agent, evaluation), *(f"  {row[0]:<24}{row[1]:>14}{row[2]:>13}{row[3]:>8}" for row in rows)]

    if report.any_step_successes is not None and report.any_step_success_rate != report.success_rate:
        lines.append(
            f"The success flag was set at the last step in {report.success_rate:.0%} of the episodes, and at any step in "
            f"{report.any_step_success_rate:.0%} ({report.any_step_successes.sum()} of {episode_count})."
        )
    if report.evidence != Evidence.NONE:
        lines.append(f"Evidence: {report.description}.")
    if report.evidence in (Evidence.NONE, Evidence.TERMINAL_REWARD):
        lines.append(DEFINE_SUCCESS_HINT)
    if agent.teacher is not None:
        lines.append(f"A hand-written teacher acts, not the network. {agent.teacher.get_description()}")
    if network_evaluation is not None:
        lines.append(f"The network alone ran {len(network_evaluation.outcomes)} {network_episode_kind}.")
    elif agent.teacher is not None and isinstance(agent.policy, GuidedPolicy):
        successes = agent.policy.selector.network_successes
        record = f"succeeded in {sum(successes)} of its last {len(successes)}" if successes else "has not been measured in"
        lines.append(f"The network alone {record} training episodes. `sb3-pgfdc evaluate RUN` evaluates it.")
    lines += _describe_truncations(agent, evaluation, requested_episodes)
    if _needs_advice(agent.metadata, evaluation):
        history = load_curve_returns(model_path, agent.num_timesteps)
        advice = [*_advise_on_demos(agent.metadata, evaluation), *_advise_on_curve(history, agent.num_timesteps)]
        advice += ["Watch the agent with `sb3-pgfdc evaluate RUN --video agent.gif`."] if can_render else []
        lines += ["What to try next:", *(f"  - {text}" for text in [*advice, "See docs/troubleshooting.md."])]
    return "\n".join([*lines, format_output_paths(model_path)])


def format_run_cost(run: TrainingRun) -> str:
    """Give the steps and the seconds of training and of evaluation, and the reason for an early end."""
    cost, lines = run.cost, []
    if run.confirmation is not None and run.confirmation.successes is not None:
        successes = run.confirmation.successes
        lines.append(
            f"Stopped early: the network succeeded in {successes.sum()} of {len(successes)} validation episodes. "
            "Pass -n STEPS to train for a fixed number of steps."
        )
    lines.append(f"Training: {cost.training_steps:,} steps in {cost.training_seconds:.1f} s.")
    if cost.evaluation_steps:
        lines.append(
            f"Evaluation: {cost.evaluation_steps:,} steps in {cost.evaluation_seconds:.1f} s, "
            f"of which the episodes below took {cost.final_evaluation_steps:,} steps."
        )
    return "\n".join(lines)


def _describe_truncations(agent: TrainedAgent, evaluation: Evaluation, requested_episodes: int) -> Iterator[str]:
    limit = get_fallback_limit(agent)
    if truncated_count := sum(outcome.length == limit and not outcome.terminated for outcome in evaluation.outcomes):
        episode_count = len(evaluation.outcomes)
        ending = f", and evaluation ended after {episode_count} of {requested_episodes} episodes"
        yield (
            f"The env has no time limit, so {truncated_count} episode(s) were truncated after {limit:,} steps"
            f"{ending if episode_count < requested_episodes else ''}. Set a limit with --env-kwargs max_episode_steps:N."
        )


def format_output_paths(model_path: Path) -> str:
    """Name the model, and the learning curve if there is one."""
    curve_path = model_path.with_name(CURVE_FILE)
    return f"Model: {model_path}" + (f"\nCurve: {curve_path}" if curve_path.exists() else "")


def _format_headline(agent: TrainedAgent, evaluation: Evaluation) -> str:
    if evaluation.successes is None:
        return f"Success is not known: {evaluation.report.description}."
    rate = evaluation.successes.mean()
    label = (
        "Solved" if rate >= SOLVED_SUCCESS_RATE else "Partly solved" if rate >= PARTLY_SOLVED_SUCCESS_RATE else "Not solved"
    )
    return (
        f"{label}: {evaluation.successes.sum()} of {len(evaluation.outcomes)} episodes succeeded, "
        f"after {agent.num_timesteps:,} steps of training."
    )


def _format_rate(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.0%}"


def _format_row(label: str, evaluation: Evaluation) -> tuple[str, str, str, str]:
    return label, _format_rate(evaluation.success_rate), f"{evaluation.mean_return:.3f}", f"{evaluation.lengths.mean():.0f}"


def _needs_advice(metadata: AgentMetadata, evaluation: Evaluation) -> bool:
    """Without a success rate: whether no episode reaches the demonstrations' return, or all time out without a gain."""
    if evaluation.success_rate is not None:
        return evaluation.success_rate < SOLVED_SUCCESS_RATE
    if metadata.demo_outcomes:
        return bool(evaluation.returns.max() < min(outcome.episode_return for outcome in metadata.demo_outcomes))
    has_constant_return = np.ptp(evaluation.returns) == 0 and evaluation.mean_return <= 0
    return has_constant_return and not any(outcome.terminated for outcome in evaluation.outcomes)


def _advise_on_demos(metadata: AgentMetadata, evaluation: Evaluation) -> Iterator[str]:
    if metadata.demo_length is None:
        if not metadata.config.demos:  # A run of RL Zoo's own script may have had some that its model does not describe.
            yield "The run had no demonstration: record a demonstration with `sb3-pgfdc record`, and pass it with --demos."
        return
    truncated_lengths = [outcome.length for outcome in evaluation.outcomes if not outcome.terminated]
    if evaluation.report.demo_success_rate == 0:
        yield "No demonstration succeeds. Record one that does."
    elif metadata.config.reward is not None and not metadata.config.uses_demos:
        yield f"The reward {metadata.config.reward} does not use the demonstrations. Omit --reward."
    elif truncated_lengths and max(truncated_lengths) < metadata.demo_length:
        yield (
            f"Episodes are truncated after {max(truncated_lengths)} steps, and a demonstration takes "
            f"{metadata.demo_length:.0f}. Pass --env-kwargs max_episode_steps:{2 * metadata.demo_length:.0f}."
        )
    elif evaluation.success_rate and metadata.demo_count < RECOMMENDED_DEMO_COUNT:
        yield (
            "The agent succeeds in some episodes only. Add demonstrations from other initial states with "
            f"`sb3-pgfdc record --episodes {RECOMMENDED_DEMO_COUNT}`."
        )


def _advise_on_curve(history: list[np.ndarray], num_timesteps: int) -> Iterator[str]:
    """``history`` has the episode returns of each point of the learning curve."""
    if len(history) < 2:
        return
    last_returns, middle_returns = history[-1], history[(len(history) - 1) // 2]
    best_returns = max(history, key=np.mean)
    if is_significantly_greater(best_returns, last_returns):
        yield f"The return fell from {best_returns.mean():.3g} to {last_returns.mean():.3g}. Evaluate {BEST_MODEL_FILE}."
    elif is_significantly_greater(last_returns, middle_returns):
        yield (
            f"The return was still rising, from {middle_returns.mean():.3g} to {last_returns.mean():.3g}, so train for "
            f"longer: `sb3-pgfdc train -i RUN -n {max(round(2 * num_timesteps, -3), 1000)}`."
        )
    else:
        yield "The return did not rise late in the run. Check that the observation contains what the task depends on."
