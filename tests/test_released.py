"""Files stored by earlier releases load, produce their recorded outputs, and resume training."""

import base64
import json
import shutil
import zipfile

import numpy as np
import pytest
import torch as th
from rl_zoo3 import ALGOS
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from tests.released import cases
from tests.utils import PROJECT_ROOT, load_intrinsic_state

# Files named *-1.* predate the model metadata and the public pickle paths. Those in b52626b/ have both.
RELEASED_DIRECTORY = PROJECT_ROOT / "tests/released"
FIXTURE_DIRECTORY = RELEASED_DIRECTORY / "b52626b"
LEGACY_POLICY_CASES = {
    "RoutePolicy": (PPO, "MiniGrid-KeyWorld"),
    "PaperPolicy": (PPO, "MiniGrid-KeyWorld"),
    "RouteQPolicy": (DQN, "MiniGrid-KeyWorld"),
    "FourierPolicy": (PPO, "MountainCar-v0"),
    "UCBPolicy": (DQN, "MountainCar-v0"),
    "KaimingQPolicy": (DQN, "MountainCar-v0"),
    "KaimingUCBPolicy": (DQN, "MountainCar-v0"),
}
# RIDE's score uses exact visit counts, where release b52626b used pseudo-counts. Its networks are still restored.
OBSOLETE_STATE_KEYS = {"RIDE": {"mean_square", "neighbours"}}


@pytest.fixture(scope="module")
def expected_outputs():
    return dict(np.load(FIXTURE_DIRECTORY / "outputs.npz"))


def load_chain_demo(observation_type, is_continuous=False):
    return pg.load_demonstrations(FIXTURE_DIRECTORY / "demos" / cases.get_chain_demo_name(observation_type, is_continuous))[0]


def get_reward_step_counts(model):
    return {name: part["steps"] for name, part in load_intrinsic_state(model).items() if "reward" in part}


def load_run_model(run_directory, algorithm_name):
    return ALGOS[algorithm_name].load(next(run_directory.glob("*-v0.zip")), buffer_size=1)


def assert_pickles_use_public_paths(model_path):
    """A pickle that names a submodule would stop loading once that module moves."""
    data = json.loads(zipfile.ZipFile(model_path).read("data"))
    pickles = b"".join(base64.b64decode(value[":serialized:"]) for value in data.values() if ":serialized:" in str(value))
    assert b"sb3_pgfdc" in pickles
    assert b"sb3_pgfdc." not in pickles


@pytest.mark.parametrize("name", cases.RUN_CASES)
def test_released_run_acts_the_same(name, expected_outputs):
    actions = cases.collect_agent_actions(pg.load_agent(FIXTURE_DIRECTORY / "runs" / name, seed=0))
    np.testing.assert_allclose(actions, expected_outputs[f"runs/{name}"], atol=1e-4)


@pytest.mark.parametrize("name", cases.RUN_CASES)
def test_released_run_resumes(name, tmp_path):
    """``train -i`` continues the stored step counts and updates the network. A stored teacher still solves its task."""
    case, old_directory = cases.RUN_CASES[name], shutil.copytree(FIXTURE_DIRECTORY / "runs" / name, tmp_path / "old")
    demo_path, old_model_path = FIXTURE_DIRECTORY / f"demos/{name}.npz", next(old_directory.glob("*.zip"))
    total_timesteps = 600  # More than one PPO rollout, since the learning rate is 0 after the last one.
    flags = ["--demos", demo_path, "-i", old_model_path, "-n", total_timesteps, "--seed", 1, "--eval-freq", -1]
    main(["train", case.env_id, *case.flags, *map(str, flags)])

    (new_directory,) = tmp_path.glob("logs/*/*")
    old_model, new_model = (load_run_model(path, new_directory.parent.name) for path in (old_directory, new_directory))
    assert new_model.num_timesteps >= old_model.num_timesteps + total_timesteps
    expected_counts = dict.fromkeys(get_reward_step_counts(old_model), new_model.num_timesteps)
    assert "novelty" in expected_counts
    assert get_reward_step_counts(new_model) == expected_counts
    assert not np.array_equal(new_model.policy.parameters_to_vector(), old_model.policy.parameters_to_vector())
    assert_pickles_use_public_paths(next(new_directory.glob("*-v0.zip")))
    if isinstance(old_model.policy, pg.GuidedPolicy):
        assert evaluate_policy(new_model, make_vec_env(case.env_id, 3, seed=0), n_eval_episodes=3)[0] == 1


@pytest.mark.parametrize("name", cases.POLICY_CASES)
def test_released_policy_predicts_the_same_and_resumes(name, expected_outputs):
    case = cases.POLICY_CASES[name]
    demo = load_chain_demo(case.observation_type, case.is_continuous)
    env = pg.VecPGfDCPlus(cases.make_chain_vec_env(case.observation_type, case.is_continuous), demo)
    model = case.algorithm.load(FIXTURE_DIRECTORY / f"policies/{name}.zip", env)
    assert type(model.policy) is getattr(pg, case.policy_name)
    np.testing.assert_allclose(cases.compute_policy_outputs(model, demo.obs), expected_outputs[f"policies/{name}"], atol=1e-4)

    initial_parameters = model.policy.parameters_to_vector()
    model.learn(32, pg.IntrinsicRewardCallback()).save("resumed.zip")
    assert get_reward_step_counts(model)["milestones"] == 128 + 32
    assert not np.array_equal(model.policy.parameters_to_vector(), initial_parameters)
    assert_pickles_use_public_paths("resumed.zip")


def test_released_map_policy_predicts_the_same(expected_outputs):
    obs = {key: expected_outputs[f"map_input/{key}"] for key in ("image", "mission", "things")}
    model = load_run_model(FIXTURE_DIRECTORY / "runs/map", "ppo")
    assert type(model.policy) is pg.MapPolicy
    np.testing.assert_allclose(cases.compute_policy_outputs(model, obs), expected_outputs["policies/MapPolicy"], atol=1e-4)


def load_reward_model(observation_type):
    rewards = {name: cases.make_reward(name) for name in cases.REWARD_CASES[observation_type]}
    venv = cases.make_chain_vec_env(observation_type)
    env = pg.VecIntrinsicReward(venv, *rewards.values(), demos=load_chain_demo(observation_type))
    return PPO.load(FIXTURE_DIRECTORY / f"rewards/{observation_type}.zip", env, seed=1), rewards


@pytest.mark.parametrize("observation_type", cases.REWARD_CASES)
def test_released_rewards_score_the_same(observation_type, expected_outputs):
    model, rewards = load_reward_model(observation_type)
    model.learn(0, pg.IntrinsicRewardCallback())
    for name in (name for name in rewards if name not in OBSOLETE_STATE_KEYS):
        scores = cases.compute_reward_scores(rewards[name], load_chain_demo(observation_type))
        expected_scores = expected_outputs[f"rewards/{observation_type}/{name}"]
        np.testing.assert_allclose(scores, expected_scores, rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("observation_type", cases.REWARD_CASES)
def test_released_rewards_restore_their_state_and_resume(observation_type):
    """Loading and saving again preserves each stored key and value, including optimizer states and counts."""
    model, rewards = load_reward_model(observation_type)
    stored_state = load_intrinsic_state(model)
    restored_state = load_intrinsic_state(model.learn(0, pg.IntrinsicRewardCallback()))
    for name in rewards:
        expected, actual = stored_state[name.lower()]["reward"], restored_state[name.lower()]["reward"]
        for key in expected.keys() - OBSOLETE_STATE_KEYS.get(name, set()):
            assert actual[key] == expected[key], (name, key)

    model.learn(32, pg.IntrinsicRewardCallback())
    assert get_reward_step_counts(model) == {name.lower(): 512 + 32 for name in rewards}


def make_legacy_env(name):
    env = make_vec_env("MiniGrid-KeyWorld", 20, seed=0)
    if name == "plus":
        return pg.VecPGfDCPlus(env, demos="MiniGrid-KeyWorld")
    return pg.VecRND(pg.VecCRW(pg.VecPGfDC(env, demos="MiniGrid-KeyWorld"), learn_every=10**6), learn_every=10**6)


@pytest.mark.parametrize("name", ["plus", "papers"])
def test_legacy_model_restores_its_state(name):
    model = PPO.load(RELEASED_DIRECTORY / f"{name}-1.zip", make_legacy_env(name))
    stored_state = load_intrinsic_state(model)
    restored_state = load_intrinsic_state(model.learn(0, pg.IntrinsicRewardCallback()))
    assert stored_state.items() <= restored_state.items()
    if name == "plus":
        assert evaluate_policy(model, model.env, 20, deterministic=False)[0] > 0.95


@pytest.mark.parametrize("name", LEGACY_POLICY_CASES)
def test_legacy_policy_predicts_the_same_and_resumes(name):
    algorithm, env_id = LEGACY_POLICY_CASES[name]
    model = algorithm.load(RELEASED_DIRECTORY / f"{name}-1.zip", pg.VecPGfDCPlus(make_vec_env(env_id, 2), demos=env_id))
    obs = model.policy.obs_to_tensor(pg.load_demonstrations(env_id)[0].obs)[0]
    outputs = model.q_net(obs) if algorithm is DQN else model.policy.get_distribution(obs).distribution.probs
    assert outputs.detach().numpy() == pytest.approx(np.load(RELEASED_DIRECTORY / "outputs-1.npz")[name], abs=1e-4)

    initial_parameters = model.policy.parameters_to_vector()
    model.learn(128, pg.IntrinsicRewardCallback()).save("resumed.zip")
    assert get_reward_step_counts(model)["milestones"] == 256
    assert not np.array_equal(model.policy.parameters_to_vector(), initial_parameters)
    assert_pickles_use_public_paths("resumed.zip")


def test_legacy_rewards_score_the_same():
    env = make_legacy_env("papers")
    PPO.load(RELEASED_DIRECTORY / "papers-1.zip", env).learn(0, pg.IntrinsicRewardCallback())
    (rnd,), (crw,), (discriminator, icm) = env.rewards, env.venv.rewards, env.venv.venv.rewards
    demos = env.venv.venv.trainer.task.demos
    outputs = dict(
        discriminator=discriminator.score(demos),
        icm=icm.score(demos),
        rnd=rnd.predictor(th.as_tensor(demos.obs))[:, :4],
        crw=crw.net(th.as_tensor(demos.obs))[:, :4],
    )
    expected_outputs = np.load(RELEASED_DIRECTORY / "outputs-1.npz")
    for name, values in outputs.items():
        assert values.detach().numpy() == pytest.approx(expected_outputs[name], abs=1e-4), name
