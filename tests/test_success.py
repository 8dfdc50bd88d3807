"""Success flags, user-defined criteria, the evidence for a reported success rate, and the training heuristic."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

import sb3_pgfdc as pg
from sb3_pgfdc.common.success import EpisodeOutcome, OutcomeRecorder, SuccessWrapper, read_success_flag
from sb3_pgfdc.common.success_evidence import Evidence, assess_success
from sb3_pgfdc.common.success_heuristic import SuccessHeuristic, looks_like_failure
from tests.utils import CorridorEnv, RandomObservationEnv, RecordingReward, collect_random_episode, train_model


def make_terminated(*rewards, flag=None):
    return EpisodeOutcome.from_rewards(rewards, True, flag)


def make_truncated(*rewards, flag=None):
    return EpisodeOutcome.from_rewards(rewards, False, flag)


def make_flagged(*values):
    """Create a truncated episode without rewards. Each step has ``info["success"]``, unless its value is ``None``."""
    recorder = OutcomeRecorder()
    for value in values:
        recorder.add_step(0, {} if value is None else {"success": value})
    return recorder.get_outcome(False)


def run_episode(env, policy, seed=0):
    """Return the outcome of one episode. ``policy`` is a function of the observation, or a list of actions."""
    recorder, actions = OutcomeRecorder(), None if callable(policy) else iter(policy)
    obs, terminated, truncated = env.reset(seed=seed)[0], False, False
    while not (terminated or truncated):
        obs, reward, terminated, truncated, info = env.step(policy(obs) if actions is None else next(actions))
        recorder.add_step(reward, info)
    return recorder.get_outcome(terminated)


@pytest.mark.parametrize("key", ["is_success", "success"])
@pytest.mark.parametrize(
    ("expected", "values"),
    [
        (True, [True, np.True_, 1, np.float32(1), np.array([1.0]), [True, True]]),
        (False, [False, 0, 0.0, np.array(False), [True, False]]),
        (None, [None, 0.3, 2, -1, np.nan, "False", "1", [], [0.5, 1], {"task": True}, [[1], [1, 1]]]),
    ],
)
def test_flag_must_be_boolean(key, expected, values):
    assert [read_success_flag({key: value}) for value in values] == [expected] * len(values)


def test_outcome_keeps_stored_keys():
    stored = dict(total=-1.5, steps=4, last=1.0, low=-2.0, high=0.0, changes=3, terminated=True, flag=None)
    outcome = EpisodeOutcome.from_rewards([0, -2, -0.5, 1], np.True_)
    assert json.loads(json.dumps(outcome.to_dict())) == stored
    assert EpisodeOutcome.from_dict(stored) == outcome


def test_evidence_flag_gives_last_step_and_any_step_rates():
    """The flag overrides the rewards, and an episode without one fails if other episodes have it."""
    outcomes = [make_flagged(0.0, 1.0), make_flagged(0.0, 1.0, 0.0), make_flagged(0.0), make_terminated(0, 1)]
    report = assess_success(outcomes, [make_truncated(0, flag=True), make_terminated(1, flag=False)])
    assert report.evidence is Evidence.ENV_FLAG
    assert report.successes.tolist() == [True, False, False, False]
    assert (report.success_rate, report.any_step_success_rate, report.demo_success_rate) == (0.25, 0.5, 0.5)


@pytest.mark.parametrize("values", [(0.0, 0.3), (0.0, 0.5, 1.0), (1, 2, 1)])
def test_evidence_rejects_non_boolean_flag(values):
    """A progress value or a count is not a flag, even in episodes where it happens to be 0 or 1."""
    report = assess_success([make_flagged(*values), make_flagged(1.0)])
    assert report.successes is None
    assert "not boolean" in report.description


def test_evidence_family_rule_ranks_between_flag_and_rewards():
    def exceeds_half(outcome):
        return outcome.final_reward > 0.5

    outcomes = [make_terminated(0, 0.9), make_terminated(0, 0.2)]
    report = assess_success(outcomes, [make_terminated(0.7)], family_rule=exceeds_half)
    assert (report.evidence, report.successes.tolist(), report.demo_success_rate) == (Evidence.FAMILY_RULE, [True, False], 1)
    assert assess_success([make_terminated(1, flag=False)], family_rule=exceeds_half).success_rate == 0
    assert assess_success(outcomes, family_rule=lambda _: None).evidence is Evidence.NONE


# Task -> (the agent's episodes, the demonstrations, the expected successes)
UNAMBIGUOUS_REWARDS = {
    "binary": ([make_terminated(0, 1), make_terminated(0, 0), make_truncated(0, 0)], [], [True, False, False]),
    "binary, one step": ([make_terminated(1)], [], [True]),
    "binary, only demonstrated": ([make_truncated(0, 0)], [make_terminated(0, 1)], [False]),
    "step cost": ([make_terminated(-1, -10, 20), make_truncated(-1, -1)], [make_terminated(-1, 20)], [True, False]),
    "lava": ([make_terminated(-0.04, -1)], [make_terminated(-0.04, 1)], [False]),
    "small reward, flagged demonstration": ([make_terminated(0, 0.1)], [make_terminated(0.1, flag=True)], [True]),
}


@pytest.mark.parametrize("task", UNAMBIGUOUS_REWARDS)
def test_evidence_terminal_reward(task):
    outcomes, demo_outcomes, expected = UNAMBIGUOUS_REWARDS[task]
    report = assess_success(outcomes, demo_outcomes)
    assert (report.evidence, report.successes.tolist()) == (Evidence.TERMINAL_REWARD, expected)
    assert report.demo_success_rate == (1 if demo_outcomes else None)


# Task -> (the agent's episode, the demonstrations)
AMBIGUOUS_REWARDS = {
    "time limit reported as termination": (make_terminated(-1, -1, -1), [make_terminated(-1, -1)]),
    "hole that ends a step cost": (make_terminated(-0.1, 0), []),
    "distractor": (make_terminated(0, 0.1), []),
    "distractor with a step cost": (make_terminated(-0.1, 1), []),
    "distractor below the demonstration": (make_terminated(0, 1), [make_terminated(0, 10)]),
    "demonstration with partial credit": (make_terminated(0, 0.1), [make_terminated(0, 0.1)]),
    "demonstration flagged as a failure": (make_terminated(0, 1), [make_terminated(0, 1, flag=False)]),
    "flag only in the demonstration": (make_truncated(-1, 0), [make_truncated(-1, 0, flag=True)]),
    "loss": (make_truncated(0, -6, 0), [make_truncated(0, -6, 0)]),
    "loss with a final gain": (make_terminated(0, -6, 2), [make_terminated(0, 0, 2)]),
    "reward before the last step": (make_truncated(1, 0, 0), []),
    "subtasks": (make_terminated(1, 0, 1), [make_terminated(0, 1, 1)]),
    "first subtask at the time limit": (make_truncated(0, 0, 1), []),
    "proximity": (make_truncated(0.05, 0.1, 0.2), [make_truncated(0.05, 0.1, 0.2)]),
    "survival": (make_truncated(1, 1, 1), []),
    "no penalty": (make_truncated(0, 0, 0), []),
    "bandit with a cost for the wrong arm": (make_terminated(0), [make_terminated(0)]),
}


@pytest.mark.parametrize("task", AMBIGUOUS_REWARDS)
def test_evidence_is_missing_for_ambiguous_rewards(task):
    outcome, demo_outcomes = AMBIGUOUS_REWARDS[task]
    report = assess_success([outcome], demo_outcomes)
    assert report.evidence is Evidence.NONE
    assert (report.successes, report.success_rate, report.any_step_success_rate, report.demo_success_rate) == (None,) * 4


def test_evidence_includes_previous_outcomes():
    assert assess_success([make_terminated(0, 1)], previous_outcomes=[make_terminated(0, 10)]).successes is None
    assert assess_success([make_truncated(0, 0)], previous_outcomes=[make_flagged(None, True)]).successes.tolist() == [False]


def test_evidence_frozen_lake():
    """The first episode reaches the goal and the second a hole. With a step cost, the rewards no longer tell."""
    action_lists = [1, 1, 2, 1, 2, 2], [1, 2]
    env = gym.make("FrozenLake-v1", is_slippery=False)
    assert assess_success([run_episode(env, actions) for actions in action_lists]).successes.tolist() == [True, False]
    env = gym.make("FrozenLake-v1", is_slippery=False, reward_schedule=(1, 0, -0.1))
    assert assess_success([run_episode(env, action_lists[1])]).successes is None


def accelerate_car(obs):
    return 2 if obs[1] >= 0 else 0


def is_at_hilltop(obs, reward, terminated, truncated, info):
    return obs[0] >= 0.5


@pytest.mark.parametrize("criterion", [is_at_hilltop, f"{__name__}:is_at_hilltop"])
def test_success_wrapper_defines_success_for_mountain_car(criterion):
    env = gym.make("MountainCar-v0")
    assert assess_success([run_episode(env, accelerate_car)]).evidence is Evidence.NONE
    env = gym.make(SuccessWrapper(env, criterion).spec)
    report = assess_success([run_episode(env, accelerate_car), run_episode(env, lambda _: 1)], user_criterion="hilltop")
    assert (report.evidence, report.successes.tolist()) == (Evidence.USER_CRITERION, [True, False])
    assert "hilltop" in report.description


class InfoCorridorEnv(CorridorEnv):
    """Always sets its own flag, and reports the position in two other entries."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"success": True, "has_moved": self.position > 0, "progress": self.position / self.length}


def test_success_wrapper_key_replaces_env_flag():
    env = SuccessWrapper(InfoCorridorEnv(), "has_moved")
    assert [run_episode(env, actions).success_flag for actions in ([2, 0], [1, 0])] == [True, False]


def test_success_wrapper_missing_key_is_not_evidence():
    with pytest.warns(UserWarning, match="'moved'.*has_moved"):
        outcome = run_episode(SuccessWrapper(InfoCorridorEnv(), "moved"), [2, 2, 2])
    report = assess_success([outcome], user_criterion="moved")
    assert report.successes is None
    assert "'moved'" in report.description


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        ("progress", "must give a boolean, 0 or 1, got 0.33"),
        (lambda *_: None, "got None"),
        ("missing_module:check", "Cannot import.*missing_module"),
        (f"{__name__}:missing_function", "Cannot import.*missing_function"),
        (f"{__name__}:accelerate_car", r"\(obs, reward, terminated, truncated, info\)"),
        (f"{__name__}:AMBIGUOUS_REWARDS", "must be a function"),
    ],
)
def test_success_wrapper_rejects_invalid_criterion(criterion, message):
    with pytest.raises(ValueError, match=message):
        run_episode(SuccessWrapper(InfoCorridorEnv(), criterion), [2, 2, 2])


def test_success_wrapper_imports_module_from_path(monkeypatch):
    Path("user_criteria.py").write_text("def is_rewarded(obs, reward, *_):\n    return reward > 0\n")
    monkeypatch.syspath_prepend(Path.cwd())
    assert run_episode(SuccessWrapper(CorridorEnv(), "user_criteria:is_rewarded"), [2, 2, 2]).success_flag is True


def test_success_wrapper_applies_to_training():
    """No reward is given, so only the criterion can mark these episodes as successful."""
    reward = RecordingReward()
    venv = make_vec_env(lambda: SuccessWrapper(RandomObservationEnv(), lambda obs, *_: obs[0] > 0), seed=0)
    train_model(pg.VecIntrinsicReward(venv, reward), 64)
    expected = reward.get_column("dones") & (reward.get_column("next_obs")[:, 0] > 0)
    assert expected.any()
    assert reward.get_column("succeeded").tolist() == expected.tolist()


# Task -> (a successful episode, failed episodes)
HEURISTIC_TASKS = {
    "terminal reward": (make_terminated(0, 0, 1), [make_truncated(0, 0, 0), make_terminated(0, 0)]),
    "coins": (make_terminated(0.01, 0, 1), [make_truncated(0.01, 0, 0), make_truncated(0, 0, 0.01)]),
    "lava and step cost": (make_terminated(-0.04, -0.04, 1), [make_terminated(-0.04, -1), make_truncated(-0.04, -0.04)]),
    "cost until termination": (make_terminated(-1, -1, -1), [make_truncated(-1, -1, -1, -1)]),
    "cost outside goal": (make_truncated(-1, -1, 0, 0), [make_truncated(-1, -1, -1, -1), make_truncated(-1, 0, -1, -1)]),
    "cliff": (make_terminated(-1, -1, -1), [make_terminated(-1, -100)]),
    "survival": (make_truncated(*[1] * 50), [make_terminated(*[1] * 10)]),
    "flag": (make_truncated(0, 0, flag=True), [make_terminated(0, 5, flag=False), make_terminated(0, 5)]),
}


@pytest.mark.parametrize("is_demonstrated", [True, False])
@pytest.mark.parametrize("task", HEURISTIC_TASKS)
def test_heuristic_separates_success_from_failure(task, is_demonstrated):
    success, failures = HEURISTIC_TASKS[task]
    heuristic = SuccessHeuristic([success] if is_demonstrated else [])
    assert not looks_like_failure(success)
    assert heuristic.estimate_success(success)
    assert [heuristic.estimate_success(failure) for failure in failures] == [False] * len(failures)


@pytest.mark.parametrize(
    "demo", [make_truncated(0, 0), make_truncated(-1, -1), make_terminated(-0.04, -1), make_terminated(0, 100, flag=False)]
)
def test_heuristic_ignores_failed_demonstration(demo):
    heuristic = SuccessHeuristic([demo])
    assert looks_like_failure(demo)
    assert heuristic.reward_scale == 0
    assert heuristic.estimate_success(make_terminated(0, 1))
    assert not heuristic.estimate_success(demo)


def test_heuristic_is_undecided_for_dense_rewards():
    assert SuccessHeuristic().estimate_success(make_truncated(*-np.random.default_rng(0).random(50))) is None


def test_heuristic_matches_score_of_unfinished_game():
    """If the demonstration stops while the game continues, an equal or higher score is a success."""
    heuristic = SuccessHeuristic([make_truncated(0, 100, 0, 300)])
    outcomes = [make_terminated(0, 100, 0, *rewards, 0, 0) for rewards in ([300], [300, 0, 100], [0])]
    assert [heuristic.estimate_success(outcome) for outcome in outcomes] == [True, True, False]


class NonRepeatingEnv(RandomObservationEnv):
    """Episodes of 200 steps in which practically every observation is novel."""

    def __init__(self, terminal_reward):
        super().__init__(spaces.Box(-1, 1, (6,)), terminal_reward=terminal_reward)

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == 200
        return self.observation_space.sample(), self.terminal_reward * terminated, terminated, False, {}


def collect_failure_bonuses(success_reward, **weights):
    """Return the total bonus of each of two failed episodes, after a demonstration that ends with ``success_reward``."""
    demo = collect_random_episode(NonRepeatingEnv(success_reward), 200)
    venv = pg.VecPGfDCPlus(make_vec_env(lambda: NonRepeatingEnv(0), seed=0), demo, cloning=False, **weights)
    return train_model(venv, 400, n_steps=400, batch_size=400).rollout_buffer.rewards.reshape(2, 200).sum(1)


def test_auto_weight_scales_with_success_reward():
    """The bonuses are proportional to the reward for a success, and at most half of it per episode."""
    bonuses = collect_failure_bonuses(1)
    assert bonuses.min() > 0.2
    assert bonuses.max() <= 0.5 + 1e-6
    for success_reward in (0.001, 100):
        assert collect_failure_bonuses(success_reward) == pytest.approx(success_reward * bonuses, rel=1e-3)


def test_explicit_weight_is_not_scaled():
    assert collect_failure_bonuses(100, milestone_weight=0, novelty_weight=0.5) == pytest.approx([100, 100])
