"""Training on a CUDA device, which SB3 selects by default. These tests are skipped without one."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from torch.utils._python_dispatch import TorchDispatchMode

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.robots import ChaseEnv, CraneEnv, collect_scripted_episode, count_successes
from tests.utils import (
    VECTOR_SPACE,
    WRAPPER_FACTORIES,
    RandomObservationEnv,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
    train_model,
)

pytestmark = [
    pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("short_pretraining"),
]
MIXED_SPACE = spaces.Dict(
    {"image": spaces.Box(0, 255, (40, 36, 3), np.uint8), "grid": spaces.Box(0, 9, (7, 7, 3), np.uint8), "vector": VECTOR_SPACE}
)
NETWORK_WRAPPER_NAMES = [name for name in WRAPPER_FACTORIES if name not in ("novelty", "milestones", "plus")]


class TransferRecorder(TorchDispatchMode):
    """Records the element count of each tensor that is copied from the GPU to the CPU."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is th.ops.aten._to_copy.default and args[0].is_cuda and result.is_cpu:
            self.sizes.append(result.numel())
        return result


def make_wrapped_env(name, space=MIXED_SPACE, **env_kwargs):
    env = make_test_vec_env(RandomObservationEnv, observation_space=space, **env_kwargs)
    return WRAPPER_FACTORIES[name](env, collect_random_episode(RandomObservationEnv(space, **env_kwargs)))


@pytest.mark.parametrize("name", NETWORK_WRAPPER_NAMES)
def test_gpu_score_and_update_copy_only_scalars_to_cpu(name):
    train_model(env := make_wrapped_env(name), device="cuda")
    batch = env.trainer.last_step.batch
    with TransferRecorder() as transfers:
        for reward in env.rewards:
            with th.no_grad():
                assert reward.score(batch).is_cuda
            reward.learn(batch)
    assert max(transfers.sizes, default=1) == 1


@pytest.mark.parametrize("name", WRAPPER_FACTORIES)
@pytest.mark.parametrize(("save_device", "load_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_gpu_checkpoint_resumes_on_other_device(name, save_device, load_device):
    train_model(make_wrapped_env(name), device=save_device).save("model")
    model = PPO.load("model", env := make_wrapped_env(name), device=load_device)
    model.learn(32, callback=pg.IntrinsicRewardCallback(), reset_num_timesteps=False)
    assert set(env.trainer.step_counts.values()) == {64}


@pytest.mark.parametrize("algorithm", [PPO, RecurrentPPO, DQN, SAC])
def test_gpu_cloning_updates_each_policy_type(algorithm):
    action_space = spaces.Box(-1, 1, (2,)) if algorithm is SAC else None
    env = make_wrapped_env("plus", VECTOR_SPACE, action_space=action_space)
    model = make_small_model(env, algorithm, device="cuda", learning_rate=0.0)
    before = model.policy.parameters_to_vector()
    model.learn(32, callback=pg.IntrinsicRewardCallback())
    assert not np.array_equal(model.policy.parameters_to_vector(), before)


@pytest.mark.parametrize("policy", ["RoutePolicy", "PaperPolicy", "AutoPolicy", "GridPolicy"])
def test_gpu_policy_matches_cpu(policy):
    env = pg.VecPGfDCPlus(make_vec_env("MiniGrid-KeyWorld", 2, seed=0), "MiniGrid-KeyWorld")
    model = train_model(env, policy=getattr(pg, policy), policy_kwargs={}, device="cuda")
    demo_obs = pg.load_demonstrations("MiniGrid-KeyWorld")[0].obs
    gpu_probs = model.policy.get_distribution(model.policy.obs_to_tensor(demo_obs)[0]).distribution.probs.cpu()
    cpu_probs = model.policy.cpu().get_distribution(model.policy.obs_to_tensor(demo_obs)[0]).distribution.probs
    th.testing.assert_close(gpu_probs, cpu_probs, atol=1e-3, rtol=0)


def test_gpu_asynchronous_learning_updates_networks():
    env = make_wrapped_env("pgfdc")
    model = train_model(env, device="cuda")
    before = [th.nn.utils.parameters_to_vector(reward.net.parameters()) for reward in env.rewards]
    model.learn(64, callback=pg.IntrinsicRewardCallback(asynchronous=True))
    after = [th.nn.utils.parameters_to_vector(reward.net.parameters()) for reward in env.rewards]
    assert all(new.is_cuda and not th.equal(old, new) for old, new in zip(before, after, strict=True))


def test_gpu_guided_policy_acts_on_cpu():
    env = pg.VecPGfDCPlus(make_test_vec_env(CraneEnv), collect_scripted_episode(CraneEnv()))
    train_model(env, 200, SAC, policy=pg.GuidedPolicy, device="cuda").save("model")
    assert count_successes(CraneEnv(), pg.load_agent("model.zip")) == 10


def test_gpu_nearest_neighbor_teacher_labels_actions():
    env = pg.VecPGfDCPlus(make_test_vec_env(ChaseEnv), collect_episode(game := ChaseEnv(), game.get_scripted_action, 0))
    model = train_model(env, 512, policy=pg.GridPolicy, policy_kwargs={}, device="cuda", learning_rate=0.001)
    assert env.trainer.hooks["cloning"].labeler is not None
    assert model.logger.name_to_value["cloning/loss"] > 0


def test_gpu_map_policy_trains_mission_encoder():
    env_id = "BabyAI-GoToLocal-v0"
    pg.record(pg.adapt(gym.make(env_id)), "demo.npz", "solver", seed=0)
    env = pg.VecPGfDCPlus(make_vec_env(env_id, 2, wrapper_class=pg.MiniGridMap), "demo.npz")
    model = train_model(env, 256, policy=pg.MapPolicy, policy_kwargs={}, device="cuda")
    assert model.policy.features_extractor.words.slots.any()


@pytest.mark.parametrize("teacher", ["auto", "none"])
def test_gpu_relational_policy_trains_and_loads_on_cpu(teacher):
    env = CraneEnv()
    venv = make_vec_env(lambda: pg.TruncationWrapper(gym.wrappers.TimeLimit(CraneEnv(), 60)), 4, seed=0)
    wrapper = pg.VecPGfDCPlus(venv, [collect_scripted_episode(env)])
    model = SAC(pg.RelationalPolicy, wrapper, ent_coef=1.0, device="cuda", seed=0, policy_kwargs={"teacher": teacher})
    model.learn(1600, callback=pg.IntrinsicRewardCallback()).save("agent")

    obs, episode_start = env.reset(seed=0)[0], np.ones(1, bool)
    cpu_action = SAC.load("agent", device="cpu").policy.predict_with_network(obs, None, episode_start)[0]
    assert model.policy.predict_with_network(obs, None, episode_start)[0] == pytest.approx(cpu_action, abs=1e-3)
