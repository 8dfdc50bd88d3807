"""Policies and features extractors: their formulas, their selection, and their behavior as ordinary torch modules."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

import sb3_pgfdc as pg
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.envs.minigrid.route_features import TARGET_GOAL, compute_route_features, get_cached_route_features
from tests.utils import VECTOR_SPACE, CorridorEnv, RandomObservationEnv, make_test_vec_env, train_model

VIEW_SPACE = spaces.Box(0, 255, (7, 7, 3), np.uint8)
GRID_SPACE = spaces.Box(0, 9, (6, 9), np.int64)


class GreedyPolicy(nn.Module):
    """Returns the deterministic actions and the values of a policy."""

    def __init__(self, policy):
        super().__init__()
        self.policy = policy
        self.eval()

    def forward(self, obs):
        return self.policy(obs, deterministic=True)[:2]


@pytest.fixture(scope="module")
def views():
    (demo,) = pg.load_demonstrations("MiniGrid-KeyWorld")
    return th.as_tensor(demo.obs).float()


def make_view_policy(policy_class):
    """Create a policy whose output layers have large weights, so that its outputs vary between observations."""
    policy = policy_class(VIEW_SPACE, spaces.Discrete(5), lambda _: 0).eval()
    for head in (policy.action_net, policy.value_net):
        nn.init.normal_(head.weight)
    return policy


def export_by_tracing(module, obs):
    th.onnx.export(module, (obs,), "policy.onnx", input_names=["obs"], dynamo=False)
    session = onnxruntime.InferenceSession("policy.onnx")
    return lambda obs: map(th.as_tensor, session.run(None, {"obs": obs.numpy()}))


def export_program(module, obs):
    return th.export.export(module, (obs,)).module()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export_module", [export_by_tracing, export_program])
def test_paper_policy_export_matches_original(export_module, views):
    policy = GreedyPolicy(make_view_policy(pg.PaperPolicy))
    exported = export_module(policy, views[:1])
    actions, values = map(th.cat, zip(*(exported(view[None]) for view in views), strict=True))
    th.testing.assert_close((actions, values), policy(views), atol=1e-4, rtol=1e-4)
    assert len(values.unique()) > 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export_module", [export_by_tracing, export_program])
def test_route_policy_rejects_export(export_module, views):
    with pytest.raises(RuntimeError, match="cannot be traced or exported"):
        export_module(GreedyPolicy(make_view_policy(pg.RoutePolicy)), views[:1])


@pytest.mark.parametrize("policy_class", [pg.PaperPolicy, pg.RoutePolicy])
def test_policy_calls_hooks_and_uses_assigned_weights(policy_class, views):
    policy, other_policy = make_view_policy(policy_class), make_view_policy(policy_class)
    layers, called_layers = {layer for layer in policy.modules() if isinstance(layer, nn.Linear)}, set()
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: called_layers.add(layer))
    with th.no_grad():
        policy(views)
        policy.load_state_dict(deepcopy(other_policy.state_dict()), assign=True)
        th.testing.assert_close(GreedyPolicy(policy)(views), GreedyPolicy(other_policy)(views))
    assert called_layers == layers


@pytest.mark.parametrize("policy_class", [pg.PaperPolicy, pg.RoutePolicy])
def test_discrete_policy_matches_categorical_distribution(policy_class):
    policy = policy_class(VIEW_SPACE, spaces.Discrete(4), lambda _: 0)
    nn.init.normal_(policy.action_net.weight, std=0.2)
    obs, actions = th.randint(9, (6, 7, 7, 3), dtype=th.uint8), th.arange(6) % 4
    th.testing.assert_close(policy.evaluate_actions(obs, actions), ActorCriticPolicy.evaluate_actions(policy, obs, actions))
    with th.no_grad():
        sampled_actions, values, log_probs = policy(obs[:1].repeat(4000, 1, 1, 1))
        probabilities = policy.get_distribution(obs[:1]).distribution.probs[0]
        th.testing.assert_close(values[:1], policy.predict_values(obs[:1]))
    th.testing.assert_close(log_probs.exp(), probabilities[sampled_actions])
    assert sampled_actions.bincount(minlength=4).numpy() / 4000 == pytest.approx(probabilities.numpy(), abs=0.03)


def test_paper_policy_parameter_count():
    policy = pg.PaperPolicy(VIEW_SPACE, spaces.Discrete(3), lambda _: 0)
    convolution_count = (4 * 3 + 1) * 16 + (4 * 16 + 1) * 32 + (4 * 32 + 1) * 64
    assert sum(parameter.numel() for parameter in policy.parameters()) == convolution_count + 2 * 65 * 64 + 65 * 3 + 65


def test_route_policy_rejects_normalized_observations(views):
    with pytest.raises(ValueError, match="norm_obs=False"):
        make_view_policy(pg.RoutePolicy)((views - views.mean()) / views.std())


@pytest.mark.parametrize("seed", range(10))
def test_route_features_lead_to_visible_goal(seed):
    env, goal_id, forward_action = make_env("MiniGrid-Empty-Random-5x5-v0"), 8, 2
    obs, _ = env.reset(seed=seed)
    for _ in range(10):
        first_moves = compute_route_features(obs[None])[1][0, :, TARGET_GOAL]
        is_goal_visible, is_goal_ahead = (obs[..., 0] == goal_id).any(), obs[3, 5, 0] == goal_id
        assert first_moves.any() == (is_goal_visible and not is_goal_ahead)
        obs, reward, terminated, _, _ = env.step(forward_action if is_goal_ahead else first_moves.argmax())
        if terminated:
            break
    assert reward > 0


@pytest.mark.parametrize("view_size", [5, 7])
def test_route_feature_cache_matches_computation(view_size):
    """6,000 distinct views exceed the capacity of the cache."""
    rng = np.random.default_rng(0)
    random_views = rng.integers(10, size=(6000, view_size, view_size, 3), dtype=np.uint8)
    random_views[0] = 0
    for batch in (random_views, random_views[rng.integers(6000, size=6000)]):
        assert all(map(np.array_equal, get_cached_route_features(batch), compute_route_features(batch), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_auto_features_standardize_by_all_updates(seed):
    rng, extractor = np.random.default_rng(seed), pg.AutoFeatures(spaces.Box(-np.inf, np.inf, (3,)))
    obs = rng.normal([5, -300, 0], [1, 50, 0.01], (600, 3)).astype(np.float32)
    for batch in np.split(obs, np.sort(rng.choice(np.arange(1, 600), 5, replace=False))):
        extractor.update(th.as_tensor(batch))
    assert extractor(th.as_tensor(obs)).numpy() == pytest.approx((obs - obs.mean(0)) / obs.std(0), abs=0.02)


@pytest.mark.parametrize("space", [spaces.Box(0, 255, (3, 6, 6), np.uint8), spaces.Box(0, 3, (40, 40), np.uint8)])
def test_auto_features_treat_grid_values_as_categories(space):
    """The ids 0 and 1 are as far apart in feature space as 0 and 3."""
    grids = th.tensor([0, 1, 3]).view(3, *[1] * len(space.shape)).expand(3, *space.shape)
    zero, one, three = th.cat([pg.AutoFeatures(space)(grids) for _ in range(20)], 1)
    assert (one - zero).norm() > 0.5
    assert 0.7 < (one - zero).norm() / (three - zero).norm() < 1.4


@pytest.mark.parametrize("space", [GRID_SPACE, spaces.Box(0, 255, (48, 64, 3), np.uint8), spaces.Dict(grid=GRID_SPACE)])
@pytest.mark.parametrize(("policy", "expected"), [(None, pg.ObjectPolicy), ("general", pg.GridPolicy)])
def test_policy_for_grids_and_pixels(space, policy, expected):
    model = pg.make_agent(lambda: gym.wrappers.TimeLimit(RandomObservationEnv(space), 9), algo="ppo", policy=policy)
    assert type(model.policy) is expected


@pytest.mark.slow
def test_table_policy_learns_discounted_values():
    model = pg.make_agent(lambda: gym.wrappers.TimeLimit(CorridorEnv(), 40), seed=0)
    assert (type(model), type(model.policy)) == (DQN, pg.TablePolicy)
    model.learn(6000, callback=pg.IntrinsicRewardCallback())
    q_values = model.q_net(th.arange(3)).detach()
    assert (q_values[:2, 2] / q_values[1:, 2]).tolist() == pytest.approx([model.gamma] * 2, abs=0.02)
    assert q_values.argmax(1).tolist() == [2, 2, 2]
    assert q_values[:, 0].max() < 0.5


def test_ucb_policy_counts_only_training_actions():
    model = train_model(make_test_vec_env(RandomObservationEnv), 64, DQN, policy=pg.UCBPolicy)
    evaluate_policy(model, make_test_vec_env(RandomObservationEnv), 2, deterministic=False)
    model.save("model")
    assert DQN.load("model").policy.counts.tolist() == np.bincount(model.replay_buffer.actions[:32].ravel()).tolist()


def test_ucb_policy_matches_formula():
    policy, obs = pg.UCBPolicy(VECTOR_SPACE, spaces.Discrete(3), lambda _: 0), th.randn(500, 3)
    counts = np.array([90, 100, 110])
    policy.count_actions(np.repeat([0, 1, 2], counts))
    q_values = policy.q_net(obs).detach().numpy()
    expected = (q_values + 2 * np.sqrt(np.log(300) / (counts + 0.1))).argmax(1).tolist()
    assert expected != q_values.argmax(1).tolist()
    assert policy.predict(obs.numpy(), deterministic=False)[0].tolist() == expected
    assert policy.predict(obs.numpy(), deterministic=True)[0].tolist() == q_values.argmax(1).tolist()


@pytest.mark.parametrize("policy_class", [pg.KaimingQPolicy, pg.KaimingUCBPolicy])
def test_kaiming_policy_initialization(policy_class):
    policy = policy_class(VECTOR_SPACE, spaces.Discrete(4), lambda _: 0, net_arch=[400, 200])
    layers = policy.q_net.q_net[::2]
    assert [layer.weight.var().item() for layer in layers] == pytest.approx([2 / 3, 2 / 400, 2 / (200 + 4)], rel=0.1)
    assert not any(layer.bias.any() for layer in layers)
    th.testing.assert_close(policy.q_net_target.state_dict(), policy.q_net.state_dict())
