"""Training hooks that a policy provides, and the options of the behavior cloning hook."""

from itertools import groupby

import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.training.hooks import TrainingHook
from tests.utils import CorridorEnv, CounterEnv, make_small_model, make_test_vec_env, train_model


class RecordingHook(TrainingHook):
    name = "recording"
    replaces = ("cloning", "replay")

    def __init__(self, context):
        self.context, self.events, self.observations, self.step_count = context, [], [], 0

    def on_demos_changed(self):
        self.events.append("demos_changed")

    def on_training_start(self):
        self.events.append("start")

    def on_rollout_start(self):
        self.events.append("rollout")
        return {"answer": 42}

    def on_step(self, step):
        self.events.append("step")
        self.observations += step.batch.obs.ravel().tolist()
        self.step_count += len(step.batch)

    def on_interruption(self):
        self.events.append("interruption")

    def on_training_end(self):
        self.events.append("end")

    def state_dict(self):
        return {"step_count": self.step_count}

    def load_state_dict(self, state):
        self.step_count = state["step_count"]


class HookProvidingPolicy(DQNPolicy):
    def make_training_hooks(self, context):
        return [RecordingHook(context)]


class ConstantLabeler:
    """Labels every observation with action 0. It is its own factory."""

    def __init__(self, observation_space, action_space, demos, initial_obs):
        pass

    def label_actions(self, obs, rng):
        return np.zeros(len(obs), int), np.ones(len(obs), bool)


def make_counter_env(demo_actions=(1, 1, 1), **kwargs):
    return pg.VecPGfDCPlus(make_test_vec_env(CounterEnv, 1), collect_episode(CounterEnv(), list(demo_actions), 0), **kwargs)


def test_hook_events_and_context():
    """A policy's hook replaces the default hooks, and receives the raw training steps and each event in order."""
    env = make_counter_env()
    model = train_model(VecNormalize(env), 6, DQN, policy=HookProvidingPolicy, train_freq=3)
    env.reset()
    env.step(np.zeros(1, int))
    (hook,) = env.trainer.hooks.values()
    events = [event for event, _ in groupby(hook.events)]
    assert events == ["start", "rollout", "step", "rollout", "step", "end", "interruption"]
    assert hook.observations == [0, 1, 2] * 2
    assert hook.context.demo_transitions.acts.tolist() == [1, 1, 1]
    assert model.logger.name_to_value["recording/answer"] == 42
    assert type(model.replay_buffer) is ReplayBuffer


@pytest.mark.parametrize(("demo_actions", "expected"), [((1, 1, 1), ("start", 16)), ((0, 0, 0), ("demos_changed", 8))])
def test_hook_state_in_checkpoint(demo_actions, expected):
    """The state is restored only with the same demonstrations."""
    train_model(make_counter_env(), 8, DQN, policy=HookProvidingPolicy).save("model")
    env = make_counter_env(demo_actions)
    DQN.load("model", env).learn(8, pg.IntrinsicRewardCallback())
    hook = env.trainer.hooks["recording"]
    assert (hook.events[0], hook.step_count) == expected


@pytest.mark.parametrize("update_count", [0, 2])
def test_cloning_max_pretraining_updates(update_count):
    """The option, given as a dict as in a YAML config, sets the number of gradient steps before the first rollout."""
    env = make_counter_env(cloning={"max_pretraining_updates": update_count})
    train_model(env, 8)
    adam_states = env.trainer.hooks["cloning"].optimizer.state.values()
    assert max((int(state["step"]) for state in adam_states), default=0) == update_count


@pytest.mark.parametrize(("labelers", "expected_action"), [([], 1), ([f"{__name__}.ConstantLabeler"], 0)])
def test_cloning_action_labelers(labelers, expected_action):
    """A labeler that the config names outweighs the demonstration."""
    config = pg.CloningConfig(action_labelers=labelers, max_pretraining_updates=0, steps_per_update=1, learning_rate=0.01)
    demo = collect_episode(CorridorEnv(lava=False), [1] * 5, 0)
    env = pg.VecIntrinsicReward(make_test_vec_env(CorridorEnv, length=3, goal_reward=0), demos=demo, cloning=config)
    model = make_small_model(env, PPO, learning_rate=0).learn(64, pg.IntrinsicRewardCallback())
    assert model.predict(np.array([0]), deterministic=True)[0] == expected_action
