"""The rewards of the PGfDC and CRW papers against their formulas, and the stored format of all rewards."""

import inspect
from typing import ClassVar

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from torch.nn import functional as F

import sb3_pgfdc as pg
from sb3_pgfdc.common.transitions import map_obs
from sb3_pgfdc.rewards.crw import compute_walk_loss
from tests.utils import (
    FAST_UPDATE_KWARGS,
    VECTOR_SPACE,
    CounterEnv,
    RandomObservationEnv,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
    make_transitions,
    setup_reward,
    train_model,
)

DICT_SPACE = spaces.Dict(
    grid=spaces.Box(0, 1, (7, 7, 2)), vector=VECTOR_SPACE, pixels=spaces.Box(0, 255, (36, 36, 1), np.uint8)
)


def sample_cluster(center, batch_size=64):
    """Sample transitions whose observations lie close to ``center``."""
    obs, next_obs = np.random.default_rng(0).normal(center, 0.03, (2, batch_size, 3)).astype(np.float32)
    return make_transitions(obs, np.arange(batch_size) % 3, next_obs)


def sample_dict_transitions(action_space):
    DICT_SPACE.seed(0)
    action_space.seed(0)
    obs, next_obs = ({key: np.stack([DICT_SPACE[key].sample() for _ in range(16)]) for key in DICT_SPACE} for _ in range(2))
    return pg.Transitions(obs, np.stack([action_space.sample() for _ in range(16)]), next_obs, *np.zeros((4, 16), bool))


def run_network(network, obs):
    return network(map_obs(th.as_tensor, obs))


def check_update_gradient(expected_loss, reward, network, batch):
    """Assert that one update uses the gradient of ``expected_loss``, and return the logged values."""
    expected = th.autograd.grad(expected_loss, list(network.parameters()))
    logged_values = reward.learn(batch)
    th.testing.assert_close(tuple(parameter.grad for parameter in network.parameters()), expected, atol=2e-5, rtol=2e-3)
    return logged_values


def compute_matrix_walk_loss(features, next_features, temperature):
    matrices = (features[:, :, None] * next_features[:, None, :] / temperature).softmax(2)
    return -(matrices @ matrices.transpose(1, 2)).diagonal(dim1=1, dim2=2).log().sum(1)


@pytest.mark.parametrize("seed", range(12))
def test_walk_loss_and_gradient_match_matrix_formula(seed):
    rng = np.random.default_rng(seed)
    features_dim, scale, temperature = rng.choice([3, 17, 64]), rng.choice([0.01, 1, 8]), rng.choice([0.1, 1.0, 5.0])
    values = rng.normal(0, scale, (10, features_dim)).astype(np.float32)
    reference_features = th.tensor(values, dtype=th.float64, requires_grad=True)
    expected = compute_matrix_walk_loss(*reference_features.chunk(2), temperature)
    expected.sum().backward()

    features = th.tensor(values, requires_grad=True)
    actual = compute_walk_loss(*features.chunk(2), temperature)
    actual.sum().backward()

    expected_gradient = reference_features.grad.numpy()
    assert actual.detach().numpy() == pytest.approx(expected.detach().numpy(), rel=1e-4, abs=1e-3)
    assert features.grad.numpy() == pytest.approx(expected_gradient, abs=1e-3 * abs(expected_gradient).max() + 1e-4)


def test_walk_loss_of_equal_features_is_n_log_n():
    assert compute_walk_loss(*th.zeros(2, 1, 64), 1.0).item() == pytest.approx(64 * np.log(64))


def test_crw_clips_score_and_restarts_below_threshold():
    batch = sample_cluster(0.2)
    crw = setup_reward(pg.CRW(features=8, learning_rate=0.01, restart_threshold=20, dropout=0))
    assert crw.score(batch).tolist() == [1] * 64
    running_loss = None
    for _ in range(500):
        previous_network, logged_values = crw.net, crw.learn(batch)
        summed_loss = 64 * logged_values["loss"]
        running_loss = summed_loss if running_loss is None else 0.9 * running_loss + 0.1 * summed_loss
        assert (crw.net is not previous_network) == (running_loss < 20) == bool(logged_values["restarts"])
        if logged_values["restarts"]:
            break
    assert crw.restart_count == 1


def test_crw_update_minimizes_walk_loss():
    crw = setup_reward(pg.CRW(dropout=0, features=4, temperature=50), DICT_SPACE)
    batch = sample_dict_transitions(spaces.Discrete(3))
    loss = compute_matrix_walk_loss(run_network(crw.net, batch.obs), run_network(crw.net, batch.next_obs), 50).sum()
    assert check_update_gradient(loss, crw, crw.net, batch)["loss"] == pytest.approx(loss.item() / 16, rel=1e-4)


def test_crw_paper_encoder_has_zero_biases_and_active_dropout():
    crw, batch = setup_reward(pg.CRW(paper_encoder=True, scale_inputs=False)), sample_cluster(0.2)
    assert not any(layer.bias.any() for layer in crw.net.get_weight_layers())
    assert not th.equal(run_network(crw.net, batch.obs), run_network(crw.net, batch.obs))


def compute_rnd_errors(rnd, batch):
    return (run_network(rnd.predictor, batch.next_obs) - run_network(rnd.target, batch.next_obs)).square().sum(1)


def test_rnd_score_is_clipped_error_that_decreases_with_training():
    rnd, training_batch = setup_reward(pg.RND(1.0)), sample_cluster(0.5)
    for _ in range(100):
        rnd.learn(training_batch)
    th.testing.assert_close(rnd.score(training_batch), compute_rnd_errors(rnd, training_batch))
    assert rnd.score(training_batch).mean() < 0.2
    assert rnd.score(sample_cluster(-0.5)).tolist() == [1] * 64


def test_rnd_update_minimizes_prediction_error():
    rnd, batch = setup_reward(pg.RND(features=2), DICT_SPACE), sample_dict_transitions(spaces.Discrete(3))
    loss = compute_rnd_errors(rnd, batch).mean()
    assert check_update_gradient(loss, rnd, rnd.predictor, batch)["loss"] == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("action_space", "compute_inverse_loss"),
    [
        (spaces.Discrete(3), F.cross_entropy),
        (spaces.MultiDiscrete([2, 3]), lambda y, a: F.cross_entropy(y[:, :2], a[:, 0]) + F.cross_entropy(y[:, 2:], a[:, 1])),
        (spaces.MultiBinary(3), lambda y, a: F.binary_cross_entropy_with_logits(y, a.float())),
        (spaces.Box(-2, 2, (3,)), lambda y, a: F.mse_loss(y, a / 2)),
    ],
)
def test_icm_score_and_update_match_formulas(action_space, compute_inverse_loss):
    """The score is tanh of a quarter of the squared forward error, and ``beta`` mixes the two losses."""
    icm, batch = setup_reward(pg.ICM(beta=0.3), DICT_SPACE, action_space=action_space), sample_dict_transitions(action_space)
    features, next_features = run_network(icm.net.embedding, batch.obs), run_network(icm.net.embedding, batch.next_obs)
    prediction = icm.net.forward_model(th.cat([features, run_network(icm.net.action_encoder, batch.acts)], 1))
    squared_errors = (prediction - next_features).square().sum(1)
    th.testing.assert_close(icm.score(batch), th.tanh(squared_errors / 4))

    inverse_loss = compute_inverse_loss(icm.net.inverse_model(th.cat([features, next_features], 1)), th.tensor(batch.acts))
    forward_loss = squared_errors.mean() / 2
    logged_values = check_update_gradient(0.7 * inverse_loss + 0.3 * forward_loss, icm, icm.net, batch)
    assert logged_values == pytest.approx(dict(inverse_loss=inverse_loss.item(), forward_loss=forward_loss.item()), rel=1e-4)


def test_discriminator_scores_log_d_and_minimizes_cross_entropy():
    demos, batch = sample_cluster(0.5, 3), sample_cluster(-0.5)
    reward = setup_reward(pg.Discriminator(nonnegative=False, learning_rate=0.01), demos=demos)
    nonnegative_reward = setup_reward(pg.Discriminator(), demos=demos)

    def compute_probabilities(transitions):
        features = [run_network(reward.net.states, transitions.obs), run_network(reward.net.actions, transitions.acts)]
        return reward.net.head(th.cat(features, 1)).sigmoid()[:, 0]

    demo_probabilities, agent_probabilities = compute_probabilities(demos), compute_probabilities(batch)
    th.testing.assert_close(reward.score(batch), agent_probabilities.log())
    th.testing.assert_close(nonnegative_reward.score(batch), (agent_probabilities / 0.01).log())
    loss = -(demo_probabilities.log().mean() + (1 - agent_probabilities).log().mean())
    assert check_update_gradient(loss, reward, reward.net, batch)["loss"] == pytest.approx(loss.item())

    logged_values = [reward.learn(batch) for _ in range(300)][-1]
    assert logged_values["demo_score"] > 0.9
    assert logged_values["agent_score"] < 0.1


def test_novelty_rewards_first_visit_per_episode():
    novelty, moves = setup_reward(pg.Novelty(), spaces.Discrete(9)), [(0, 1), (1, 0), (0, 1), (1, 2), (0, 1), (1, 1)]
    scores = [novelty.score(make_transitions([obs], [0], [next_obs], done=next_obs == 2))[0] for obs, next_obs in moves]
    assert scores == [1, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("space", [spaces.Discrete(600), spaces.MultiDiscrete([600]), spaces.Box(0, 600, (1,), int)])
def test_novelty_distinguishes_integers_beyond_one_byte(space):
    novelty = setup_reward(pg.Novelty(), space)
    assert [novelty.score(make_transitions([0], [0], [next_obs]))[0] for next_obs in (256, 512, 256)] == [1, 1, 0]


def test_novelty_bins_continuous_values():
    novelty, obs = setup_reward(pg.Novelty()), np.zeros((1, 3), np.float32)
    assert [novelty.score(make_transitions(obs, [0], obs + offset))[0] for offset in (0.001, 0.5, 0.501)] == [0, 1, 0]


class LinearExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space, features_dim):
        super().__init__(observation_space, features_dim)
        self.linear = th.nn.Linear(spaces.flatdim(observation_space), features_dim)
        self.initial_weight = self.linear.weight.detach().clone()

    def forward(self, obs):
        return self.linear(obs)


@pytest.mark.parametrize("name", ["VecDiscriminator", "VecICM", "VecCRW", "VecRND", "VecPGfDC"])
def test_custom_features_extractor_is_trained(name):
    kwargs = dict(features_extractor_class=LinearExtractor, features_extractor_kwargs={"features_dim": 5})
    if name in ("VecDiscriminator", "VecPGfDC"):
        kwargs["demos"] = collect_random_episode(RandomObservationEnv())
    venv = getattr(pg, name)(make_test_vec_env(RandomObservationEnv), **FAST_UPDATE_KWARGS, **kwargs)
    train_model(venv)
    for reward in venv.rewards:
        network = reward.predictor if name == "VecRND" else reward.net
        (extractor,) = (module for module in network.modules() if isinstance(module, LinearExtractor))
        assert extractor.features_dim == 5
        assert not th.equal(extractor.linear.weight, extractor.initial_weight)


def test_custom_features_extractor_gets_policy_preprocessing():
    encoder = setup_reward(
        pg.RND(features_extractor_class=NatureCNN), spaces.Box(0, 255, (36, 40, 3), np.uint8)
    ).target.encoder
    images = th.randint(256, (2, 36, 40, 3))
    th.testing.assert_close(encoder(images.byte()), encoder.extractor(images.permute(0, 3, 1, 2) / 255))


@pytest.mark.parametrize("name", ["Discriminator", "ICM", "CRW", "RND", "E3B"])
def test_wrapper_has_explicit_parameters_with_reward_defaults(name):
    wrapper_class, reward_class = getattr(pg, f"Vec{name}"), getattr(pg, name)
    kwargs = {"demos": "never_loaded.npz"} if reward_class.needs_demos else {}
    venv = wrapper_class(make_test_vec_env(RandomObservationEnv), **kwargs)
    assert vars(venv.rewards[0]) == vars(reward_class())
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in inspect.signature(wrapper_class).parameters.values())


@pytest.mark.parametrize(
    ("class_name", "stored_name", "stored_keys"),
    [
        ("Constant", "constant", ""),
        ("CRW", "crw", "net optimizer running_loss restarts"),
        ("Disagreement", "disagreement", "actions net models optimizer"),
        ("Discriminator", "discriminator", "net optimizer"),
        ("E3B", "e3b", "net optimizer"),
        ("Effects", "effects", "tries effects solved"),
        ("ICM", "icm", "net optimizer"),
        ("Milestones", "milestones", "codes counts weights steps solved"),
        ("NGU", "ngu", "net optimizer mean_square neighbours rnd standardize"),
        ("Novelty", "novelty", ""),
        ("PseudoCounts", "pseudocounts", "net optimizer mean_square neighbours"),
        ("RE3", "re3", "net memory added"),
        ("RIDE", "ride", "net optimizer"),
        ("RND", "rnd", "target predictor optimizer"),
    ],
)
def test_reward_keeps_stored_name_and_keys(class_name, stored_name, stored_keys):
    reward = setup_reward(getattr(pg, class_name)(), demos=make_transitions(np.zeros((1, 3)), [0], np.ones((1, 3)), done=True))
    assert reward.name == stored_name
    assert set(reward.state_dict()) == set(reward.state_keys.values()) == set(stored_keys.split())


def test_reward_subclass_stores_its_own_attributes():
    class CountingRND(pg.RND):
        saved = ("histogram",)
        state_keys: ClassVar = pg.RND.state_keys | {"call_count": "calls"}

        def setup(self, task):
            super().setup(task)
            self.histogram, self.call_count, self.head = np.zeros(2), 0, th.nn.Linear(1, 1)

    source, restored = setup_reward(CountingRND()), setup_reward(CountingRND())
    source.histogram[1], source.call_count = 3, 7
    th.nn.init.constant_(source.head.weight, 5)
    restored.load_state_dict(source.state_dict())
    assert source.name == "countingrnd"
    assert set(source.state_dict()) == {"target", "predictor", "optimizer", "head", "histogram", "calls"}
    assert (restored.histogram.tolist(), restored.call_count, restored.head.weight.item()) == ([0, 3], 7, 5)


class GrowingRewardEnv(CounterEnv):
    """The returns of the first episodes are 3, 6 and 9."""

    episode_count = 0

    def reset(self, seed=None, options=None):
        self.episode_count += 1
        return super().reset(seed, options)

    def step(self, action):
        obs, _, *result = super().step(action)
        return obs, self.episode_count, *result


def test_running_reward_callback_averages_task_returns():
    """The average starts at the first return, moves by 1% per episode, and excludes the bonus."""
    callback = pg.RunningRewardCallback(max_episodes=3)
    model = make_small_model(pg.VecConstant(make_test_vec_env(GrowingRewardEnv, 1), weight=1), DQN)
    model.learn(1000, [pg.IntrinsicRewardCallback(), callback])
    assert model.num_timesteps == 9
    assert callback.value == pytest.approx(0.99 * (0.99 * 3 + 0.01 * 6) + 0.01 * 9)
