"""The evaluation summary claims success only on evidence, and its advice follows from the run."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.cli_utils import (
    CUE_ID,
    MINIMAL_RUN,
    SCRIPTED_ID,
    SEQUENCE_ID,
    CueEnv,
    ScriptedEnv,
    format_env_kwargs,
    get_table_row,
    run_cli,
)
from tests.robots import CraneEnv, collect_scripted_episode

pytestmark = pytest.mark.usefixtures("short_pretraining")

FAILURE = dict(rewards=[0], infos=[{"is_success": False}])


@pytest.fixture
def train_scripted(capsys):
    """Return a function that trains on ``ScriptedEnv`` and returns the output."""

    def get_output(*flags, **env_kwargs):
        run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, *flags, *format_env_kwargs(**env_kwargs))
        return capsys.readouterr().out

    return get_output


def save_scripted_demos(count=1, **env_kwargs):
    return pg.save_demonstrations("demo.npz", [collect_episode(ScriptedEnv(**env_kwargs), lambda _: 0, 0)] * count)


def has_loss(obs, reward, terminated, truncated, info):
    return reward < 0


def test_summary_names_the_env_flag(train_scripted):
    output = train_scripted(rewards=[-1], infos=[{"is_success": True}])
    assert "Solved: 2 of 2 episodes succeeded, after 8 steps" in output
    assert "Evidence: the env's success flag" in output
    assert "What to try next" not in output


def test_summary_without_evidence_compares_returns(train_scripted):
    output = train_scripted(
        "--demos", save_scripted_demos(rewards=[2, 3]), "--eval-env-kwargs", "rewards:[2,1]", rewards=[2, 3]
    )
    assert "\nSuccess is not known" in output
    assert "--success" in output
    assert "is_success" in output
    assert get_table_row(output, "agent") == ["unknown", "3.000", "2"]
    assert get_table_row(output, "demonstration") == ["unknown", "5.000", "2"]
    assert "successes" not in np.load("logs/ppo/Scripted-v0_1/evaluations.npz")


@pytest.mark.parametrize(("criterion", "label"), [("docked", "Not solved"), (f"{__name__}:has_loss", "Solved")])
def test_success_option_decides_in_train_and_evaluate(criterion, label, train_scripted, capsys):
    output = train_scripted("--success", criterion, rewards=[-1], infos=[{"docked": False}])
    run_cli("evaluate", "logs", "--episodes", 2)
    for text in (output, f"\n{capsys.readouterr().out}"):
        assert f"\n{label}" in text
        assert f"Evidence: the criterion --success {criterion}." in text


def test_evaluate_takes_a_new_success_criterion(train_scripted, capsys):
    assert "Success is not known" in train_scripted(rewards=[-1], infos=[{"docked": True}])
    run_cli("evaluate", "logs", "--episodes", 2, "--success", "docked")
    assert capsys.readouterr().out.startswith("Solved: 2 of 2")


def test_summary_reports_both_rates_for_an_earlier_flag(train_scripted):
    output = train_scripted(rewards=[0, 0], infos=[{"success": True}, {"success": False}])
    assert "Not solved: 0 of 2" in output
    assert "at the last step in 0% of the episodes, and at any step in 100%" in output


def test_summary_reports_the_teacher_and_the_network(capsys):
    demo_path = pg.save_demonstrations("demo.npz", [collect_scripted_episode(CraneEnv())])
    run_cli("train", "Crane-v0", "--demos", demo_path, "-n", 200, "--seed", 0, "--eval-episodes", 2, "--eval-freq", 0)
    assert "The network alone has not been measured in training episodes" in capsys.readouterr().out
    run_cli("evaluate", "logs", "--episodes", 2)
    output = capsys.readouterr().out
    assert "teacher acts, not the network" in output
    assert get_table_row(output, "agent, teacher")[0] == "100%"
    assert get_table_row(output, "network alone")[0] == "0%"


def test_progress_bar_shows_evaluations_if_the_evaluation_env_differs(train_scripted):
    """Every training episode succeeds, and every evaluation episode fails."""
    output = train_scripted(
        "-n", 80, "--eval-env-kwargs", "infos:[{'is_success':False}]", rewards=[1], infos=[{"is_success": True}]
    )
    assert "last evaluation: success 0%" in output
    assert "success 100%" not in output


def test_progress_bar_labels_training_episodes(train_scripted):
    assert "training episodes: success 0% of 2" in train_scripted("-n", 16, **FAILURE)


def test_advice_for_a_flat_curve_without_demonstration_or_rendering(train_scripted):
    output = train_scripted("-n", 32, **FAILURE)
    assert "record a demonstration" in output
    assert "did not rise" in output
    assert "longer" not in output
    assert "--video" not in output


def test_advice_offers_a_video_if_the_env_renders(capsys):
    run_cli("train", SEQUENCE_ID, *MINIMAL_RUN)
    assert "Watch the agent" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([[0, 0], [0, 0], [3, 3], [5, 6]], "train for longer"),
        ([[0, 0], [9, 9], [3, 3], [0, 1]], "best_model.zip"),
        ([[0, 9], [1, 8], [0, 9], [2, 9]], "did not rise"),
    ],
)
def test_advice_follows_the_learning_curve(results, expected, train_scripted, capsys):
    train_scripted(**FAILURE)
    np.savez(Path("logs/ppo/Scripted-v0_1/evaluations.npz"), timesteps=[2, 4, 6, 8], results=results)
    run_cli("evaluate", "logs", "--episodes", 1)
    output = capsys.readouterr().out
    assert [text for text in ("train for longer", "best_model.zip", "did not rise") if text in output] == [expected]


def test_advice_for_a_failed_demonstration(train_scripted):
    assert "No demonstration succeeds" in train_scripted("--demos", save_scripted_demos(**FAILURE), **FAILURE)


class ForceActionZero(gym.ActionWrapper):
    def action(self, action):
        return 0


@pytest.mark.parametrize(("demo_count", "is_advised"), [(1, True), (10, False)])
def test_advice_for_more_demonstrations_depends_on_their_count(demo_count, is_advised, capsys):
    """Action 0 is correct in about half of the episodes, and in that of seed 1."""
    pg.save_demonstrations("demo.npz", [collect_episode(CueEnv(), [0], 1)] * demo_count)
    flags = "--wrapper", f"{__name__}.ForceActionZero", "--eval-episodes", 30
    run_cli("train", CUE_ID, "--demos", "demo.npz", *MINIMAL_RUN, *flags)
    output = capsys.readouterr().out
    assert "What to try next" in output
    assert ("--episodes 5" in output) == is_advised
