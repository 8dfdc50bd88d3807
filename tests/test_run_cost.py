"""A run stops once its network is confirmed, and spends few env steps on evaluation."""

import re
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import sb3_pgfdc as pg
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.env_pool import EnvPool
from sb3_pgfdc.agent.evaluation import evaluate_agent
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.training import TrainOptions, train_model
from sb3_pgfdc.agent.validation import Validator
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.cli_utils import SCRIPTED_ID, ScriptedEnv, format_env_kwargs, load_evaluations, run_cli

pytestmark = pytest.mark.usefixtures("short_pretraining")

FAST_HYPERPARAMS = dict(n_envs=2, n_steps=100, batch_size=200, n_epochs=1)
FAST_FLAGS = ("--seed", 0, "--reward", "none", "-params", *(f"{key}:{value}" for key, value in FAST_HYPERPARAMS.items()))


class SeedRecordingEnv(gym.Env):
    """Episodes of ``length`` steps. One fails if its seed is in ``failing_seeds``, or a multiple of ``failure_period``."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    step_count = 0
    seeds: ClassVar[list[int]] = []

    def __init__(self, length=3, failure_period=None, failing_seeds=()):
        self.length, self.failure_period, self.failing_seeds = length, failure_period, failing_seeds

    def reset(self, seed=None, options=None):
        self.index, self.is_success = 0, seed not in self.failing_seeds
        if seed is not None:
            self.seeds.append(seed)
            self.is_success &= self.failure_period is None or seed % self.failure_period > 0
        return np.float32([0]), {}

    def step(self, action):
        SeedRecordingEnv.step_count += 1
        self.index += 1
        is_last = self.index == self.length
        return np.float32([0]), float(is_last and self.is_success), is_last, False, {"is_success": is_last and self.is_success}


class DistractorEnv(gym.Env):
    """An episode has one step and the reward 1, except for the third of a training env, which has ``rare_reward``."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, rare_reward):
        self.rare_reward, self.unseeded_reset_count = rare_reward, 0

    def reset(self, seed=None, options=None):
        self.unseeded_reset_count += seed is None
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), self.rare_reward if self.unseeded_reset_count == 2 else 1.0, True, False, {}


class SingleInstanceEnv(ScriptedEnv):
    is_open = False

    def __init__(self):
        if SingleInstanceEnv.is_open:
            raise RuntimeError("the license is in use")
        SingleInstanceEnv.is_open = True
        super().__init__()

    def close(self):
        SingleInstanceEnv.is_open = False


gym.register("SeedRecording-v0", SeedRecordingEnv, max_episode_steps=100)
gym.register("Distractor-v0", DistractorEnv, max_episode_steps=1)
gym.register("SingleInstance-v0", SingleInstanceEnv, max_episode_steps=20)
gym.register("Unlimited-v0", SeedRecordingEnv, kwargs=dict(length=10**9))


@pytest.fixture(autouse=True)
def reset_counters(monkeypatch):
    monkeypatch.setattr(SeedRecordingEnv, "step_count", 0)
    monkeypatch.setattr(SeedRecordingEnv, "seeds", [])


def train_until_solved(env_id="SeedRecording-v0", hyperparams=None, **env_kwargs):
    hyperparams = FAST_HYPERPARAMS | (hyperparams or {})
    config = RunConfig(env_id, env_kwargs, reward="none", n_timesteps=1000, seed=0, hyperparams=hyperparams)
    return train_model(config, TrainOptions(stop_when_solved=True))


def test_train_without_step_count_stops_on_other_episodes_than_it_reports(capsys):
    """30 episodes of 3 steps, and a margin of 10%, fit into a quarter of 400 steps."""
    run_cli("train", "SeedRecording-v0", *FAST_FLAGS)
    output = capsys.readouterr().out
    assert "Stopped early: the network succeeded in 30 of 30 validation episodes" in output
    assert "Solved: 100 of 100 episodes succeeded, after 400 steps" in output
    assert re.search(r"Training: 400 steps in [\d.]+ s\.\nEvaluation: 390 steps in [\d.]+ s, .* took 300 steps", output)
    episode_seeds = [seed for seed in SeedRecordingEnv.seeds if seed > 1]
    assert len(episode_seeds) == len(set(episode_seeds)) == 130


@pytest.mark.parametrize("flags", [("-n", 600), ("-params", "n_timesteps:600")])
def test_train_with_step_count_does_not_stop_early(flags):
    run_cli("train", "SeedRecording-v0", *FAST_FLAGS, *flags)
    assert pg.load_agent("logs").num_timesteps == 600


def test_run_continues_if_only_training_episodes_succeed():
    run = train_until_solved(failure_period=5)
    assert (run.confirmation, run.model.num_timesteps) == (None, 1000)
    assert SeedRecordingEnv.step_count - 1000 - 300 <= 1000 / 4
    assert run.cost.evaluation_steps == SeedRecordingEnv.step_count - 1000


@pytest.mark.parametrize(("rare_reward", "is_solved"), [(1.0, True), (10.0, False)])
def test_larger_training_reward_disqualifies_a_terminal_reward(rare_reward, is_solved, capsys):
    run = train_until_solved("Distractor-v0", rare_reward=rare_reward)
    assert (run.confirmation is not None) == is_solved
    assert run.curve[run.model.num_timesteps].success_rate == (1 if is_solved else None)
    run_cli("evaluate", "logs", "--episodes", 2)
    assert ("Solved" if is_solved else "Success is not known") in capsys.readouterr().out


def test_run_continues_without_evidence_of_success():
    assert train_until_solved(SCRIPTED_ID, rewards=[2, 3]).model.num_timesteps == 1000


@pytest.mark.parametrize(("failing_episodes", "expected_count"), [([], 30), ([29], 50), ([29, 49], None), ([0, 1], None)])
def test_confirmation_needs_more_episodes_after_a_failure(failing_episodes, expected_count):
    agent = TrainedAgent.from_model(pg.make_agent("SeedRecording-v0"))
    failing_seeds = [10**9 + index for index in failing_episodes]
    validator = Validator(EnvPool(lambda: SeedRecordingEnv(failing_seeds=failing_seeds), 10), run_seed=0)
    confirmation = validator.confirm_network(agent)
    assert (confirmation and len(confirmation.outcomes)) == expected_count


@pytest.mark.parametrize("length", [3, 40, 100])
def test_make_agent_validates_within_a_quarter_of_its_steps(length):
    model = pg.make_agent(lambda: gym.make("SeedRecording-v0", length=length), seed=0)
    model.learn(200, callback=pg.IntrinsicRewardCallback())
    assert 200 < SeedRecordingEnv.step_count <= 250


def test_evaluation_discards_episodes_beyond_max_steps():
    agent = TrainedAgent.from_model(pg.make_agent("SeedRecording-v0"))
    evaluation = evaluate_agent(agent, EnvPool(SeedRecordingEnv, 10), 100, 0, max_steps=20, max_length=3)
    assert (len(evaluation.outcomes), SeedRecordingEnv.step_count) == (6, 20)


def test_curve_labels_training_episodes():
    """Each of 2 envs completes 2 episodes of 50 steps in a rollout."""
    run_cli("train", "SeedRecording-v0", *FAST_FLAGS, "-n", 800, "--eval-episodes", 10, *format_env_kwargs(length=50))
    arrays = load_evaluations()
    assert arrays["timesteps"].tolist() == [200, 400, 600, 800]
    assert arrays["is_training"].tolist() == [True, True, True, False]
    assert arrays["episode_counts"].tolist() == [4, 4, 4, 10]
    assert arrays["results"].tolist() == [[1] * 10] * 4


def test_curve_omits_training_episodes_of_another_env():
    run_cli("train", SCRIPTED_ID, *FAST_FLAGS, "-n", 400, "--eval-env-kwargs", "rewards:[7]")
    assert not load_evaluations()["is_training"].any()
    assert load_evaluations()["results"].tolist() == [[7] * 100] * 2


def test_evaluation_without_a_time_limit_ends_after_a_few_truncations(monkeypatch, capsys):
    monkeypatch.setattr("sb3_pgfdc.agent.evaluation.MIN_FALLBACK_LIMIT", 1)
    monkeypatch.setattr("sb3_pgfdc.agent.evaluation.MAX_TRUNCATED_STEPS", 100)
    pg.save_demonstrations("demo.npz", [collect_episode(SeedRecordingEnv(), [0, 0, 0], 0)])
    run_cli("train", "Unlimited-v0", "--demos", "demo.npz", *FAST_FLAGS, "-n", 200)
    run_cli("evaluate", "logs")
    assert load_evaluations()["ep_lengths"].tolist() == [[30, 30, 30]]
    assert capsys.readouterr().out.count("truncated after 30 steps, and evaluation ended after 3 of 100 episodes") == 2


def test_simulator_with_one_instance_is_evaluated_after_training():
    with pytest.warns(UserWarning, match="the license is in use"):
        run = train_until_solved("SingleInstance-v0", dict(n_envs=1, batch_size=100))
    assert run.evaluations[1000].successes.tolist() == [True] * 100
    assert not SingleInstanceEnv.is_open
    assert run.model_path.is_file()


def test_simulator_with_one_instance_names_the_option_that_it_requires():
    with pytest.raises(OSError, match=r"Creating env 2 of 4 raised .*the license is in use.* -params n_envs:1\."):
        train_until_solved("SingleInstance-v0", dict(n_envs=4))
    assert not SingleInstanceEnv.is_open


def test_evaluate_selects_action_mode_on_no_more_episodes_than_it_reports():
    run_cli("train", "SeedRecording-v0", *FAST_FLAGS, "-n", "100", "--eval-freq", "-1")
    SeedRecordingEnv.seeds.clear()
    run_cli("evaluate", "logs", "--episodes", "4")
    assert sum(seed is not None and seed >= 10**9 for seed in SeedRecordingEnv.seeds) == 4


class ConstantTeacher:
    """A teacher whose controllers always take ``action``."""

    def __init__(self, action):
        self.action = action

    def start_episode(self, obs):
        return self

    def compute_action(self, obs):
        return np.float32([self.action])


class SignEnv(gym.Env):
    """One step, which succeeds if the action is positive."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), 0.0, True, False, {"is_success": bool(action[0] > 0)}


@pytest.mark.parametrize("was_network_selected", [False, True])
@pytest.mark.parametrize(
    ("network_action", "teacher_action", "budget", "expected"),
    [(1, 1, 100, True), (-1, -1, 100, True), (-1, 1, 100, False), (1, 1, 10, None), (-1, 1, 0, None)],
)
def test_actor_selection(network_action, teacher_action, budget, expected, was_network_selected):
    """An ``expected`` of ``None`` means that the episodes are too few to change the selection."""
    model = pg.make_agent(SignEnv, algo="sac", seed=0)
    policy = model.policy
    policy.actor.mu.bias.data[:] = 100 * network_action
    policy.teacher, policy.selector.is_network_selected = ConstantTeacher(teacher_action), was_network_selected
    validator = Validator(EnvPool(SignEnv, 10), run_seed=0)
    validator.available_steps = budget

    validator.select_actor(TrainedAgent.from_model(model), 50)

    assert policy.selector.is_network_selected == (was_network_selected if expected is None else expected)
    assert validator.pool.step_count <= budget


@pytest.mark.parametrize(("network_action", "expected"), [(1, True), (-1, False)])
def test_actor_selection_compares_returns_if_success_is_unknown(network_action, expected):
    class UnflaggedSignEnv(SignEnv):
        def step(self, action):
            return super().step(action)[0], float(action[0]) - 3, False, True, {}

    model = pg.make_agent(UnflaggedSignEnv, algo="sac", seed=0)
    policy = model.policy
    policy.actor.mu.bias.data[:] = 100 * network_action
    policy.teacher, policy.selector.is_network_selected = ConstantTeacher(1), not expected

    Validator(EnvPool(UnflaggedSignEnv, 10), run_seed=0).select_actor(TrainedAgent.from_model(model), 20)

    assert policy.selector.is_network_selected == expected
