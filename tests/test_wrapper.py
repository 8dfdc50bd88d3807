"""VecIntrinsicReward and IntrinsicRewardCallback, with real SB3 algorithms."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import ARS
from stable_baselines3 import A2C, DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize
from torch.utils._pytree import tree_map_only

import sb3_pgfdc as pg
from tests.utils import (
    FAST_UPDATE_KWARGS,
    OFF_POLICY_ALGORITHMS,
    ON_POLICY_ALGORITHMS,
    VECTOR_SPACE,
    WRAPPER_FACTORIES,
    CounterEnv,
    RandomObservationEnv,
    RecordingReward,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
    train_model,
)


class RecordingWriter(KVWriter):
    def __init__(self):
        self.values = {}

    def write(self, key_values, key_excluded, step=0):
        self.values.update(key_values)


@pytest.mark.parametrize(
    "wrap_inside", [lambda v: v, lambda v: VecNormalize(v, clip_obs=0.1), lambda v: VecFrameStack(VecNormalize(v), 3)]
)
@pytest.mark.parametrize("wrap_outside", [lambda v: v, lambda v: VecFrameStack(v, 2)])
def test_wrapper_transitions_are_raw(wrap_inside, wrap_outside):
    """Rewards receive raw observations, and an episode's last transition has its final observation."""
    recorder = RecordingReward()
    train_model(wrap_outside(pg.VecIntrinsicReward(wrap_inside(make_test_vec_env(CounterEnv, 1)), recorder)), 24)
    assert recorder.get_column("obs").ravel().tolist() == [0, 1, 2] * 8
    assert recorder.get_column("next_obs").ravel() == pytest.approx([1, 2, 3] * 8, abs=1e-4)
    assert recorder.get_column("dones").tolist() == [False, False, True] * 8
    assert not recorder.get_column("terminated").any()
    # PPO adds its time-limit bootstrap to the array that it was given.
    assert recorder.get_column("rewards").tolist() == [1] * 24


def test_wrapper_bonus_with_integer_rewards():
    """A small bonus is not rounded away when SubprocVecEnv returns integer rewards."""
    env = pg.VecConstant(SubprocVecEnv([CounterEnv] * 2, start_method="fork"), weight=0.001)
    model = train_model(env, 16)
    env.close()
    assert model.rollout_buffer.rewards[:2] == pytest.approx(1.001)


def test_wrapper_bonus_in_n_step_returns():
    """An n-step buffer sums the bonuses with the task's rewards."""
    model = train_model(pg.VecConstant(make_test_vec_env(CounterEnv, 1), weight=0.5), 24, DQN, n_steps=2, gamma=0.5)
    assert set(model.replay_buffer.sample(100).rewards.flatten().tolist()) == {1.5, 1.5 + 0.75}


def test_wrapper_bonus_reaches_policy_update():
    """With a task reward of zero, the bonus alone changes the policy."""
    model = train_model(
        pg.VecIntrinsicReward(make_test_vec_env(RandomObservationEnv, 8), RecordingReward(weight=1), safe_endings=False),
        1500,
        batch_size=64,
        n_epochs=4,
        learning_rate=0.01,
    )
    actions, _ = model.predict(np.zeros((200, 3)))
    assert (actions == 1).mean() > 0.9


@pytest.mark.parametrize("algorithm", [A2C, SAC])
def test_wrapper_actions_match_env(algorithm):
    """Rewards receive the clipped and unscaled action that the environment received."""
    recorder, received_actions = RecordingReward(), []

    class ActionRecordingEnv(RandomObservationEnv):
        def step(self, action):
            received_actions.append(action.copy())
            return super().step(action)

    train_model(
        pg.VecIntrinsicReward(make_test_vec_env(ActionRecordingEnv, 1, action_space=spaces.Box(0.5, 0.7, (2,))), recorder),
        24,
        algorithm,
    )
    assert np.array_equal(recorder.get_column("acts"), received_actions)


@pytest.mark.parametrize("algorithm", [*ON_POLICY_ALGORITHMS, *OFF_POLICY_ALGORITHMS[:2]])
def test_callback_missing(algorithm):
    """learn() without the callback raises an error that names it."""
    env = VecNormalize(pg.VecICM(make_test_vec_env(RandomObservationEnv)))
    with pytest.raises(RuntimeError, match="IntrinsicRewardCallback"):
        make_small_model(env, algorithm).learn(16)


class ActionRepeatWrapper(VecEnvWrapper):
    """Repeats each action ``repeat`` times in a method of its own, and applies ``transform`` to the observations."""

    def __init__(self, venv, repeat=1, transform=lambda obs: obs):
        super().__init__(venv)
        self.repeat, self.transform = repeat, transform

    def reset(self):
        return self.transform(self.venv.reset())

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        return self.repeat_action()

    def repeat_action(self):
        results = [self.venv.step(self.actions) for _ in range(self.repeat)]
        return self.transform(results[-1][0]), sum(result[1] for result in results), *results[-1][2:]


def test_wrapper_under_action_repeat():
    """An outer wrapper that steps several times neither hides a missing callback nor loses a bonus."""
    with pytest.raises(RuntimeError, match="IntrinsicRewardCallback"):
        make_small_model(ActionRepeatWrapper(pg.VecConstant(make_test_vec_env(RandomObservationEnv)))).learn(16)
    model = train_model(
        ActionRepeatWrapper(pg.VecConstant(make_test_vec_env(RandomObservationEnv), weight=0.5, safe_endings=False), repeat=5),
        16,
    )
    assert model.rollout_buffer.rewards == pytest.approx(2.5)


@pytest.mark.parametrize("event", ["_on_step", "_on_rollout_start", "_on_rollout_end"])
@pytest.mark.parametrize("first", [True, False])
def test_wrapper_evaluation_on_training_env(event, first):
    """Steps that another callback takes in the training environment get no bonus."""
    rewards = []

    def run_evaluation(callback):
        callback.training_env.reset()
        rewards.extend(callback.training_env.step(np.zeros(2, int))[1])
        return True

    evaluation = type("Evaluation", (BaseCallback,), {"_on_step": lambda _: True, event: run_evaluation})()
    callbacks = [pg.IntrinsicRewardCallback(), evaluation][:: -1 if first else 1]
    model = make_small_model(pg.VecConstant(make_test_vec_env(RandomObservationEnv), weight=0.5, safe_endings=False)).learn(
        32, callbacks
    )
    # After an external reset, SB3 takes one step from a stale observation.
    assert set(rewards) == {0} and model.rollout_buffer.rewards[1:] == pytest.approx(0.5)


def test_callback_in_nested_list():
    """Each step is counted once."""
    env = pg.VecConstant(make_test_vec_env(RandomObservationEnv))
    make_small_model(env).learn(32, [CallbackList([CallbackList([pg.IntrinsicRewardCallback()])])])
    assert env.trainer.step_counts == {"constant": 32}


def test_cloning_rejects_unknown_outer_wrapper(short_pretraining):
    """An outer wrapper is rejected only if it changes the observations."""
    env = pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), collect_random_episode(RandomObservationEnv()))
    with pytest.raises(ValueError, match="ActionRepeatWrapper changes the observations"):
        train_model(ActionRepeatWrapper(env, transform=np.negative))
    assert train_model(ActionRepeatWrapper(env)).num_timesteps == 32


def test_wrapper_requires_terminal_observation():
    """The error names the VecEnv that omits it."""

    class NoInfoVecEnv(DummyVecEnv):
        def step_wait(self):
            return *super().step_wait()[:3], [{}]

    with pytest.raises(ValueError, match=r"NoInfoVecEnv.*terminal_observation"):
        train_model(pg.VecConstant(NoInfoVecEnv([RandomObservationEnv])))


def test_callback_missing_in_second_learn():
    """The trainer of an earlier learn() does not replace the callback."""
    model = train_model(pg.VecICM(make_test_vec_env(RandomObservationEnv)))
    with pytest.raises(RuntimeError, match="IntrinsicRewardCallback"):
        model.learn(16, reset_num_timesteps=False)


def test_callback_without_wrapper_or_duplicated():
    """Both mistakes raise ValueError."""
    with pytest.raises(ValueError, match="no reward wrapper"):
        train_model(make_test_vec_env(RandomObservationEnv))
    with pytest.raises(ValueError, match="two IntrinsicRewardCallbacks"):
        make_small_model(pg.VecICM(make_test_vec_env(RandomObservationEnv))).learn(
            16, [pg.IntrinsicRewardCallback(), pg.IntrinsicRewardCallback()]
        )


def test_wrapper_loads_demos_lazily():
    """Evaluation works although the demonstration file does not exist."""
    env = pg.VecPGfDCPlus(make_test_vec_env(CounterEnv), demos="not there.npz")
    assert evaluate_policy(make_small_model(env), env, 4) == (3, 0)


def get_reward_states(env):
    """Copy every element of each reward's state."""
    return tree_map_only(th.Tensor, lambda tensor: tensor.numpy(), deepcopy([reward.state_dict() for reward in env.rewards]))


@pytest.mark.parametrize("name", WRAPPER_FACTORIES)
def test_wrapper_evaluation_has_no_side_effects(name, short_pretraining):
    """Evaluation changes neither the rewards' state nor the result of training."""

    def train_policy(evaluate):
        env, eval_env = (
            WRAPPER_FACTORIES[name](make_test_vec_env(RandomObservationEnv), collect_random_episode(RandomObservationEnv()))
            for _ in range(2)
        )
        model = make_small_model(env)
        model.learn(48, [pg.IntrinsicRewardCallback(), *[EvalCallback(eval_env, eval_freq=5, verbose=0)] * evaluate])
        state_before = get_reward_states(env)
        env.reset()
        assert not env.step(np.zeros(2, int))[1].any()
        np.testing.assert_equal(get_reward_states(env), state_before)
        return model.policy.parameters_to_vector(), model.rollout_buffer.rewards

    np.testing.assert_equal(train_policy(True), train_policy(False))


def test_callback_log_keys():
    """Each bonus and loss has its own key, and the logged return excludes the bonuses."""
    env = pg.VecConstant(
        pg.VecPGfDC(make_test_vec_env(CounterEnv), demos=collect_random_episode(CounterEnv()), **FAST_UPDATE_KWARGS), weight=5
    )
    model, logs = make_small_model(env), RecordingWriter()
    model.set_logger(Logger(None, [logs]))
    model.learn(48, pg.IntrinsicRewardCallback())
    assert logs.values["task/return"] == logs.values["rollout/ep_rew_mean"] == 3
    assert logs.values["constant/bonus"] == 5
    keys = "icm/bonus icm/forward_loss icm/inverse_loss discriminator/bonus discriminator/loss"
    assert {*keys.split(), "discriminator/demo_score", "discriminator/agent_score"} <= logs.values.keys()


def test_wrapper_stacking():
    """The bonuses of nested wrappers are summed."""
    model = train_model(pg.VecConstant(pg.VecConstant(make_test_vec_env(CounterEnv), weight=0.5), weight=0.25), 16)
    assert model.rollout_buffer.rewards[:2] == pytest.approx(1.75)


@pytest.mark.parametrize(("algorithm", "n_envs"), [(A2C, 1), (DQN, 1), (A2C, 40)])
def test_trainer_schedules_updates_by_steps(algorithm, n_envs):
    """The number of updates depends on neither the rollout length nor the number of envs."""

    class UpdateCountingReward(RecordingReward):
        update_count = 0

        def learn(self, batch):
            assert len(batch) == 7
            self.update_count += 1

    reward = UpdateCountingReward(learn_every=20, n_updates=3, batch_size=7)
    train_model(pg.VecIntrinsicReward(make_test_vec_env(RandomObservationEnv, n_envs), reward), 320, algorithm)
    assert reward.update_count == 320 // 20 * 3


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (
            lambda: ARS("LinearPolicy", pg.VecICM(make_test_vec_env(RandomObservationEnv, 1, action_space=VECTOR_SPACE))),
            "Use PPO",
        ),
        (
            lambda: make_small_model(pg.VecICM(VecNormalize(make_test_vec_env(RandomObservationEnv))), DQN),
            r"VecNormalize\(VecICM\(venv\)\)",
        ),
        (
            lambda: make_small_model(VecMonitor(pg.VecICM(DummyVecEnv([RandomObservationEnv])))),
            r"VecICM\(VecMonitor\(venv\)\)",
        ),
    ],
)
@pytest.mark.parametrize("callback", [True, False])
def test_wrapper_rejects_setups_that_lose_bonus(factory, message, callback):
    """The error gives the fix and is raised before the first step."""
    model = factory()
    with pytest.raises(ValueError, match=message):
        model.learn(16, pg.IntrinsicRewardCallback() if callback else None)
    assert model.num_timesteps == 0


@pytest.mark.parametrize("step", [0, 3, 5])
@pytest.mark.parametrize(("value", "wrap_inside"), [(np.nan, lambda v: v), (np.inf, lambda v: v), (np.nan, VecNormalize)])
def test_wrapper_non_finite_observation(value, step, wrap_inside):
    """Training stops before the policy receives the observation."""

    class NonFiniteEnv(RandomObservationEnv):
        def reset(self, **kwargs):
            obs, info = super().reset(**kwargs)
            return np.full(3, value) if step == 0 else obs, info

        def step(self, action):
            obs, *rest = super().step(action)
            return np.full(3, value) if self.step_count == step else obs, *rest

    model = make_small_model(pg.VecICM(wrap_inside(make_test_vec_env(NonFiniteEnv))))
    with np.errstate(invalid="ignore"), pytest.raises(FloatingPointError, match="observation of the env"):
        model.learn(32, pg.IntrinsicRewardCallback())
    assert np.isfinite(model.rollout_buffer.observations).all()


def test_trainer_non_finite_bonus_or_loss():
    """The error names the reward."""

    class NanReward(pg.Reward):
        def score(self, batch):
            return th.full((len(batch),), th.nan)

    class DivergingReward(RecordingReward):
        def learn(self, batch):
            return {"loss": float("inf")}

    with pytest.raises(FloatingPointError, match="bonus of NanReward"):
        train_model(pg.VecIntrinsicReward(make_test_vec_env(RandomObservationEnv), NanReward()))
    with pytest.raises(FloatingPointError, match="loss of DivergingReward"):
        train_model(pg.VecIntrinsicReward(make_test_vec_env(RandomObservationEnv), DivergingReward(learn_every=4)))


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: pg.VecICM(RandomObservationEnv()), "make_vec_env"),
        (lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), clone_last=0), "clone_last.*got 0"),
        (
            lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), demo_batch_fraction=1),
            "demo_batch_fraction.*got 1",
        ),
        (lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning="no"), "cloning must be.*'no'"),
        (lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning={"blur": 0}), "unknown options.*blur"),
        (
            lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning={"batch_size": 0}),
            "batch_size.*got 0",
        ),
        (
            lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning={"learning_rate": "1e-3"}),
            "learning_rate.*'1e-3'",
        ),
        (
            lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning={"label_noise_probability": 2}),
            "between 0 and 1, got 2",
        ),
        (
            lambda: pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), cloning={"action_labelers": "a.b"}),
            "action_labelers",
        ),
        (lambda: pg.VecPGfDC(make_test_vec_env(RandomObservationEnv)), "needs a demonstration"),
        (lambda: pg.VecICM(make_test_vec_env(RandomObservationEnv), weight="1e-3"), "0.001"),
        (lambda: pg.VecRND(make_test_vec_env(RandomObservationEnv), learn_every=0), "learn_every"),
        (lambda: pg.VecCRW(make_test_vec_env(RandomObservationEnv), temperature=0), "temperature"),
        (lambda: pg.VecICM(DummyVecEnv([lambda: gym.make("Blackjack-v1")])), "Tuple"),
        (lambda: pg.VecICM(make_test_vec_env(RandomObservationEnv, action_space=spaces.Discrete(3, start=-1))), "start"),
        (
            lambda: pg.VecICM(make_test_vec_env(RandomObservationEnv), features_extractor_class=th.nn.Linear),
            "BaseFeaturesExtractor",
        ),
    ],
)
def test_wrapper_invalid_arguments(factory, message):
    """Each invalid argument raises ValueError in the constructor."""
    with pytest.raises(ValueError, match=message):
        factory()
