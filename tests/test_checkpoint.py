"""The state of rewards and behavior cloning is saved in the model's zip, and restored when training resumes."""

import io

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.utils import (
    WRAPPER_FACTORIES,
    CorridorEnv,
    RandomObservationEnv,
    collect_random_episode,
    load_intrinsic_state,
    make_small_model,
    make_test_vec_env,
    run_python,
    train_model,
)


class CombinationLockEnv(CorridorEnv):
    """A corridor of ten cells. ``layout_seed`` determines which action advances from each cell."""

    def __init__(self, layout_seed):
        super().__init__(length=10, lava=False)
        self.solution = np.random.default_rng(layout_seed).integers(3, size=10).tolist()

    def step(self, action):
        return super().step(2 if action == self.solution[self.position] else 1)


def make_wrapped_env(name):
    return WRAPPER_FACTORIES[name](make_test_vec_env(RandomObservationEnv), collect_random_episode(RandomObservationEnv()))


def get_optimizer_step_count(model, reward_name):
    return load_intrinsic_state(model)[reward_name]["reward"]["optimizer"]["state"][0]["step"]


@pytest.mark.usefixtures("short_pretraining")
@pytest.mark.parametrize("algorithm", [PPO, DQN])
@pytest.mark.parametrize("name", ["pgfdc", "crw", "rnd", "plus"])
def test_checkpoint_restores_networks_optimizers_and_counts(name, algorithm):
    saved_model = train_model(make_wrapped_env(name), 48, algorithm)
    saved_model.save("model")
    loaded_model = algorithm.load("model", make_wrapped_env(name), seed=1).learn(0, pg.IntrinsicRewardCallback())
    assert load_intrinsic_state(loaded_model) == load_intrinsic_state(saved_model)

    loaded_model.learn(32, pg.IntrinsicRewardCallback())
    assert {part["steps"] for part in load_intrinsic_state(loaded_model).values() if "reward" in part} == {80}


def test_checkpoint_with_new_demonstration_repeats_pretraining():
    def make_env(layout_seed):
        env = CombinationLockEnv(layout_seed)
        demo = collect_episode(env, env.solution, 0)
        return pg.VecPGfDCPlus(make_test_vec_env(CombinationLockEnv, layout_seed=layout_seed), demo)

    old_solution, new_solution = CombinationLockEnv(1).solution, CombinationLockEnv(2).solution
    assert old_solution != new_solution
    train_model(make_env(1)).save("model")
    model = PPO.load("model", make_env(2)).learn(16, pg.IntrinsicRewardCallback())
    assert model.predict(np.arange(10), deterministic=True)[0].tolist() == new_solution


def test_checkpoint_state_survives_set_env():
    """Switching to another env and back continues one step count and one optimizer."""
    first_env = make_wrapped_env("rnd")
    model = train_model(first_env)
    for env in (make_wrapped_env("rnd"), first_env):
        model.set_env(env)
        model.learn(32, pg.IntrinsicRewardCallback())
    assert load_intrinsic_state(model)["rnd"]["steps"] == 96
    assert get_optimizer_step_count(model, "rnd") == 12


@pytest.mark.usefixtures("short_pretraining")
def test_checkpoint_weights_from_set_parameters_are_not_rescaled():
    trained_model, new_model = (
        make_small_model(pg.VecPGfDCPlus(make_vec_env("MountainCar-v0", 2), "MountainCar-v0")) for _ in range(2)
    )
    new_model.set_parameters(trained_model.learn(16, pg.IntrinsicRewardCallback()).get_parameters())
    new_model.learn(16, pg.IntrinsicRewardCallback())
    expected, actual = (model.policy.mlp_extractor.policy_net[0].weight for model in (trained_model, new_model))
    th.testing.assert_close(actual, expected, atol=0.02, rtol=0)


def test_checkpoint_callback_saves_current_state():
    make_small_model(make_wrapped_env("icm")).learn(64, [pg.IntrinsicRewardCallback(), CheckpointCallback(8, ".")])
    step_counts = [get_optimizer_step_count(PPO.load(f"rl_model_{timesteps}_steps"), "icm") for timesteps in (16, 48)]
    assert step_counts == [2, 6]


@pytest.mark.slow
def test_checkpoint_loads_without_this_package():
    model = make_small_model(make_wrapped_env("pgfdc"))
    model.learn(32, [pg.IntrinsicRewardCallback(), CheckpointCallback(8, ".")]).save("model")
    script = (
        "import sys; sys.modules['sb3_pgfdc'] = None; from stable_baselines3 import PPO; "
        "print(PPO.load('model').num_timesteps, PPO.load('rl_model_16_steps').num_timesteps)"
    )
    result = run_python("-W", "error::UserWarning", "-c", script)
    assert result.stdout.split() == ["32", "16"], result.stderr


@pytest.mark.usefixtures("short_pretraining")
@pytest.mark.parametrize("name", WRAPPER_FACTORIES)
def test_checkpoint_is_determined_by_seed(name):
    model, same_seed_model, other_seed_model = (train_model(make_wrapped_env(name), 48, seed=seed) for seed in (3, 3, 4))
    assert load_intrinsic_state(model) == load_intrinsic_state(same_seed_model)
    assert np.array_equal(model.policy.parameters_to_vector(), same_seed_model.policy.parameters_to_vector())
    assert not np.array_equal(model.policy.parameters_to_vector(), other_seed_model.policy.parameters_to_vector())


def test_checkpoint_with_other_network_size_raises():
    model = train_model(make_wrapped_env("rnd"))
    model.set_env(pg.VecRND(make_test_vec_env(RandomObservationEnv), features=8))
    with pytest.raises(ValueError, match="same arguments"):
        model.learn(16, pg.IntrinsicRewardCallback())


def test_checkpoint_with_newer_format_raises():
    model = make_small_model(make_wrapped_env("rnd"))
    stream = io.BytesIO()
    th.save({"version": 99}, stream)
    model.intrinsic_state = stream.getvalue()
    with pytest.raises(ValueError, match="Upgrade"):
        model.learn(16, pg.IntrinsicRewardCallback())
