"""A demonstration that the env could not have produced is reported with its cause, and a valid one is not."""

import tracemalloc
import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RescaleAction, TransformObservation
from PIL import Image

import sb3_pgfdc as pg
from sb3_pgfdc.cli.inspect import describe_validation
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.demos.env_validation import load_demos_for_env
from sb3_pgfdc.demos.episode import episodes_to_transitions
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.demos.validation import EnvMismatchWarning, load_and_validate_demos
from tests.utils import CorridorEnv, collect_random_episode

pytestmark = pytest.mark.filterwarnings("error::sb3_pgfdc.demos.validation.EnvMismatchWarning")

(CAR_DEMO,) = pg.load_demonstrations("MountainCar-v0")
TORQUES = np.linspace(-2, 2, 50, dtype="f4")[:, None]
LAKE_ACTIONS = [1, 1, 2, 1, 2, 2]


class PointEnv(gym.Env):
    """
    A point moves in a unit square from a random start. The observation is its position and a static goal.

    :param disturbance: "noise" and "sticky" act per step, "gain" and "wind" are drawn per episode, and "load" halves the
        speed from step 10 on
    """

    observation_space = spaces.Box(0, 1, (4,))
    MOVES = np.array([[0, 1], [0, -1], [-1, 0], [1, 0]])

    def __init__(self, is_discrete=False, disturbance=None):
        self.action_space = spaces.Discrete(4) if is_discrete else spaces.Box(-1, 1, (2,))
        self.disturbance, self.total_step_count = disturbance, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.velocity, self.step_count = self.np_random.uniform(0.1, 0.9, 4), np.zeros(2), 0
        self.gain = self.np_random.uniform(0.6, 1.4) if self.disturbance == "gain" else 1
        self.wind = self.np_random.normal(0, 0.15, 2) if self.disturbance == "wind" else 0
        return self.state.astype("f4"), {}

    def step(self, action):
        self.step_count += 1
        self.total_step_count += 1
        if not (self.disturbance == "sticky" and self.np_random.random() < 0.1):
            self.velocity = self.MOVES[action] if isinstance(self.action_space, spaces.Discrete) else action
        noise = self.np_random.normal(0, 0.1, 2) if self.disturbance == "noise" else 0
        gain = 0.5 if self.disturbance == "load" and self.step_count >= 10 else self.gain
        self.state[:2] = np.clip(self.state[:2] + 0.02 * (gain * self.velocity + self.wind + noise), 0, 1)
        return self.state.astype("f4"), 0.0, False, False, {}


class ArmEnv(gym.Env):
    """
    Six joints start near 0. Their response is coupled and oscillates, so that no sparse linear model predicts it.

    :param payload_probability: Probability of an episode in which all joints move half as far
    """

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (6,)), spaces.Box(-1, 1, (6,))
    COUPLING = np.random.default_rng(0).normal(size=(6, 6))

    def __init__(self, payload_probability=0.0):
        self.payload_probability = payload_probability

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.angles = self.np_random.uniform(-0.005, 0.005, 6)
        self.gain = 0.5 if self.np_random.random() < self.payload_probability else 1
        return self.angles.astype("f4"), {}

    def step(self, action):
        self.angles += 0.1 * self.gain * np.sin(2 * self.COUPLING @ action + self.angles)
        return self.angles.astype("f4"), 0.0, False, False, {}


def make_unbounded_env(env_id):
    env = gym.make(env_id)
    return TransformObservation(env, np.copy, spaces.Box(-np.inf, np.inf, env.observation_space.shape))


def collect_demo(env, seed=100, step_count=40):
    """Collect an episode without rewards, in which each random action is held for 4 steps."""
    env.action_space.seed(seed)
    actions = np.repeat([env.action_space.sample() for _ in range(step_count // 4)], 4, axis=0)
    return replace(collect_episode(env, actions, seed), rews=None)


def validate_torques(acts):
    env = gym.make("Pendulum-v1")
    return load_demos_for_env(dict(obs=collect_episode(env, TORQUES, 0).obs, acts=acts), env).episodes[0]


@pytest.mark.parametrize("acts", [100 * TORQUES + 200, np.degrees(TORQUES), TORQUES + 7])
def test_actions_far_outside_bounds_are_rejected(acts):
    with pytest.raises(ValueError, match=r"actions range from .* far outside"):
        validate_torques(acts)


def test_actions_slightly_outside_bounds_are_clipped():
    np.testing.assert_array_equal(validate_torques(1.2 * TORQUES).acts, np.clip(1.2 * TORQUES, -2, 2))


def test_mostly_clipped_actions_warn():
    with pytest.warns(EnvMismatchWarning, match="clipped"):
        validate_torques(2 * TORQUES)


def test_rescaled_actions_warn_with_their_factor():
    demo = collect_demo(RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1)))
    with pytest.warns(EnvMismatchWarning, match="2 times the effect.*other units.*RescaleAction"):
        load_demos_for_env(demo, gym.make("Pendulum-v1"))


@pytest.mark.parametrize(
    ("is_discrete", "corrupt", "message"),
    [
        (False, lambda obs, acts: (obs, 0.02 * acts), "50 times the effect"),
        (False, lambda obs, acts: (obs, (acts + 1) / 2), "other units"),
        (False, lambda obs, acts: (obs, acts[:, ::-1]), "another order"),
        (False, lambda obs, acts: (obs[1:], acts), "observations were probably saved one step late"),
        (False, lambda obs, acts: (obs[:-1], acts[1:]), "actions were probably saved one step early"),
        (True, lambda obs, acts: (obs[1:], acts), "observations were probably saved one step late"),
        (True, lambda obs, acts: (obs, 3 - acts), "numbered differently"),
    ],
)
def test_action_response_faults_with_random_initial_state(is_discrete, corrupt, message):
    env = PointEnv(is_discrete)
    demo = collect_demo(env)
    obs, acts = corrupt(demo.obs, demo.acts)
    env.total_step_count = 0
    with pytest.warns(EnvMismatchWarning, match=message):
        probe_step_count = load_demos_for_env(dict(obs=obs, acts=acts), env).probe_step_count
    assert probe_step_count == env.total_step_count <= 250


def test_first_steps_detect_rescaled_actions_with_nonlinear_dynamics():
    demo = collect_demo(ArmEnv())
    assert "as they do after other resets" in load_demos_for_env(demo, ArmEnv()).response_confirmation
    with pytest.warns(EnvMismatchWarning, match="after each of 24 resets.*other units"):
        result = load_demos_for_env(replace(demo, acts=demo.acts / 4), ArmEnv())
    assert result.response_confirmation is None
    assert result.probe_step_count <= 250


def test_first_steps_accept_parameters_that_only_some_episodes_have():
    demo = collect_demo(ArmEnv(payload_probability=1))
    load_demos_for_env(demo, ArmEnv(payload_probability=0.2))


def test_replay_confirms_a_demo_whose_seed_is_probed():
    env = gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3")
    assert "reproduces" in load_demos_for_env(collect_demo(env, seed=3), env).response_confirmation
    assert load_demos_for_env(collect_demo(env, seed=100), env).response_confirmation is None


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda obs, acts: (obs[1:], acts), "is 4, but the env always starts with 0.*one step late"),
        (lambda obs, acts: (obs[3:], acts[3:]), "is 9, but the env always starts with 0.*first steps are missing"),
        (lambda obs, acts: (obs, 3 - acts), "after action 1.*numbered"),
        (lambda obs, acts: (np.tile(obs[:-1], 3), np.tile(acts, 3)), "terminates after its first 6 actions.*dones"),
    ],
)
def test_replay_faults_with_fixed_initial_state(corrupt, message):
    env = gym.make("FrozenLake-v1", is_slippery=False)
    demo = collect_episode(env, LAKE_ACTIONS, 0)
    assert load_demos_for_env(demo, env).probe_step_count == len(LAKE_ACTIONS)
    obs, acts = corrupt(demo.obs, demo.acts)
    with pytest.warns(EnvMismatchWarning, match=message):
        load_demos_for_env(dict(obs=obs, acts=acts), env)


def test_late_observations_with_partly_fixed_initial_state():
    """MountainCar starts at a random position, with velocity 0."""
    with pytest.warns(EnvMismatchWarning, match="one step late"):
        load_demos_for_env(dict(obs=CAR_DEMO.obs[1:], acts=CAR_DEMO.acts), gym.make("MountainCar-v0"))


def test_unmarked_episodes_beyond_time_limit_are_rejected():
    env = gym.wrappers.TimeLimit(PointEnv(), 40)
    demos = [collect_demo(env, seed) for seed in range(4)]
    arrays = dict(obs=np.concatenate([demo.obs[:-1] for demo in demos]), acts=np.concatenate([demo.acts for demo in demos]))
    with pytest.raises(ValueError, match=r"160 steps, but the env's time limit is 40.*dones"):
        load_demos_for_env(arrays, env)
    assert len(load_demos_for_env(arrays | {"lengths": [40] * 4}, env).episodes) == 4


def test_episode_longer_than_time_limit_warns():
    with pytest.warns(EnvMismatchWarning, match="max_episode_steps:40"):
        load_demos_for_env(collect_demo(PointEnv()), gym.wrappers.TimeLimit(PointEnv(), 15))


@pytest.mark.parametrize("disturbance", [None, "noise", "sticky", "gain", "wind", "load"])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_valid_demo_of_stochastic_env_has_no_warning(is_discrete, disturbance):
    env = PointEnv(is_discrete, disturbance)
    for seed in range(100, 110):
        demo = collect_demo(env, seed)
        np.testing.assert_array_equal(load_demos_for_env(demo, env).episodes[0].obs, demo.obs)


@pytest.mark.parametrize("success_rate", [1 / 3, 0.9])
def test_valid_demo_of_slippery_lake_has_no_warning(success_rate):
    env = gym.make("FrozenLake-v1", success_rate=success_rate)
    for seed in range(100, 130):
        demo = replace(collect_episode(env, LAKE_ACTIONS, seed), rews=None)
        assert load_demos_for_env(demo, env).probe_step_count <= 250


@pytest.mark.parametrize("env_id", ["MountainCarContinuous-v0", "CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_valid_demo_of_classic_control_has_no_warning(env_id):
    env = make_unbounded_env(env_id)
    for index in range(12):
        demo = replace(collect_random_episode(env, 5 + 8 * index, 100 + index), rews=None)
        np.testing.assert_array_equal(load_demos_for_env(demo, env).episodes[0].obs, demo.obs)


class MaskedPointEnv(PointEnv):
    """Allows only moves towards the center line of each axis, and raises for any other."""

    def action_masks(self):
        return self.MOVES @ (0.5 - self.state[:2]) > 0

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def test_probe_respects_action_masks():
    env = gym.wrappers.TimeLimit(MaskedPointEnv(is_discrete=True), 30)
    rng = np.random.default_rng(0)
    demo = collect_episode(env, lambda obs: rng.choice(np.flatnonzero(env.unwrapped.action_masks())), 100)
    assert load_demos_for_env(replace(demo, rews=None), env).probe_step_count == 64
    with pytest.warns(EnvMismatchWarning, match="numbered differently"):
        load_demos_for_env(dict(obs=demo.obs, acts=3 - demo.acts), env)


@pytest.mark.parametrize(
    "normalize", [lambda obs: (obs - obs.mean(0)) / obs.std(0), lambda obs: (obs - obs.min(0)) / np.ptp(obs, axis=0)]
)
def test_normalized_observations_are_rejected_without_bounds(normalize):
    with pytest.raises(ValueError, match="already normalized"):
        load_demos_for_env(dict(obs=normalize(CAR_DEMO.obs), acts=CAR_DEMO.acts), make_unbounded_env("MountainCar-v0"))


def test_reordered_observations_warn():
    with pytest.warns(EnvMismatchWarning, match="reordered"):
        load_demos_for_env(dict(obs=CAR_DEMO.obs[:, ::-1], acts=CAR_DEMO.acts), make_unbounded_env("MountainCar-v0"))


def test_initial_observation_with_other_dtype_than_its_space():
    arrays = dict(obs=np.linspace([0, 0], [0.5, 0.9], 21), acts=[0] * 20)
    (episode,) = load_and_validate_demos(arrays, spaces.Box(-1, 1, (2,)), spaces.Discrete(3), np.zeros((8, 2), int))
    assert len(episode) == 20


def test_observations_may_briefly_exceed_bounds():
    arrays, env_spaces = dict(obs=np.ones((21, 3)), acts=np.zeros(20, int)), (spaces.Box(-10, 10, (3,)), spaces.Discrete(2))
    arrays["obs"][5:7, 0] = 30
    assert len(load_and_validate_demos(arrays, *env_spaces)) == 1
    arrays["obs"][5:15, 0] = 30
    with pytest.raises(ValueError, match="outside the env's"):
        load_and_validate_demos(arrays, *env_spaces)


@pytest.mark.parametrize(
    ("columns", "warning_count"),
    [
        (dict(rews=[0, 0, 1]), 0),
        (dict(), 0),
        (dict(rews=[0, np.nan, 0]), 0),
        (dict(rews=[0, 0, 0], success=[0, 0, 1]), 0),
        (dict(rews=[0, 1, 0], success=[0, 1, 0], timeouts=[0, 0, 1]), 0),
        (dict(rews=[0, 0, 0]), 0),
        (dict(rews=[0, 0, 0], timeouts=[0, 0, 1]), 0),
        (dict(rews=[-1, -1, -1], dones=[0, 0, 1]), 0),
        (dict(rews=[-3, -2, -4], timeouts=[0, 0, 1]), 0),
        (dict(rews=[-1, 0, -1], timeouts=[0, 0, 1]), 0),
        (dict(rews=[0, 0, -1], dones=[0, 0, 1]), 1),
        (dict(rews=[-1, -1, -1], timeouts=[0, 0, 1]), 1),
        (dict(rews=[0, 0, 1], is_success=[0, 0, 0]), 1),
    ],
)
def test_unsuccessful_demo_warns_and_is_kept(columns, warning_count):
    with warnings.catch_warnings(record=True, action="always") as caught:
        (episode,) = load_demos_for_env(dict(obs=[0, 1, 2, 3], acts=[2, 2, 2], **columns), CorridorEnv()).episodes
    assert ["no success" in str(warning.message) for warning in caught] == [True] * warning_count
    assert len(episode) == 3


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "MiniGrid-Empty-5x5-v0"])
def test_zero_rewards_warn_if_the_env_rewards_success(env_id):
    pg.record(env_id, "demo.npz", [0, 1], seed=0)
    with pytest.warns(UserWarning, match="no success in 1 of 1"):
        main(["inspect", "demo.npz", "--env", env_id])


def test_zero_rewards_warn_beside_a_rewarded_episode():
    demos = [dict(obs=[0, 1, 2, 3], acts=[2, 2, 2], rews=[0, 0, final_reward]) for final_reward in (0, 1)]
    with pytest.warns(UserWarning, match="no success in 1 of 2"):
        load_demos_for_env(demos, CorridorEnv())


@pytest.fixture
def get_peak_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("header", [{}, dict(sb3_pgfdc_format=1, lengths=[10**8])])
def test_empty_rows_are_rejected_before_allocation(header, get_peak_bytes):
    np.savez("empty", obs=np.zeros((10**8, 0)), acts=np.zeros((10**8, 0)), **header)
    with pytest.raises(ValueError, match="rows are empty"):
        pg.load_demonstrations("empty.npz")
    assert get_peak_bytes() < 10**6


def test_episode_limit():
    values = np.ones(200_002)
    with pytest.raises(ValueError, match="100,001 episodes, and the limit is 100,000"):
        pg.load_demonstrations(dict(obs=values, acts=values, dones=np.arange(200_002) % 2))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_peak_memory_is_a_small_multiple_of_the_data(dtype, request):
    obs = np.random.default_rng(0).integers(256, size=(1000, 64, 64, 3), dtype="u1").astype(dtype)
    np.savez("large", obs=obs, acts=np.ones(1000, int), dones=np.arange(1000) % 100 == 99)
    get_peak_bytes = request.getfixturevalue("get_peak_bytes")
    episodes = load_and_validate_demos("large.npz", spaces.Box(0, 255, obs.shape[1:], dtype), spaces.Discrete(2), obs[::100])
    assert len(episodes_to_transitions(episodes)) == 1000
    assert get_peak_bytes() < 3.5 * obs.nbytes


@pytest.mark.parametrize(
    ("env_id", "source", "expected_facts"),
    [
        ("MiniGrid-Empty-5x5-v0", "solver", ["(7, 7, 3), uint8", "return 0.955", "(5 env steps"]),
        ("MountainCar-v0", [0, 0, 2, 2, 2], ["(2,), float32", "return -5, truncated", "Confirmed: its actions change"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no success")
def test_inspect_prints_summary_and_draws_gif(env_id, source, expected_facts, capsys):
    pg.record(env_id, "demo.npz", source, seed=0)
    main(["inspect", "demo.npz", "--env", env_id, "--gif", "demo.gif"])
    output = capsys.readouterr().out
    for fact in ("1 episode, 5 steps", f"It fits {env_id}", *expected_facts):
        assert fact in output
    with Image.open("demo.gif") as gif:
        assert gif.n_frames == 6


def test_inspect_does_not_claim_a_fit_after_an_inconclusive_check(capsys):
    pg.record("MiniGrid-DoorKey-8x8-v0", "demo.npz", "solver", seed=100)
    main(["inspect", "demo.npz", "--env", "MiniGrid-DoorKey-8x8-v0"])
    output = capsys.readouterr().out
    assert "It fits" not in output
    assert "Not confirmed: that the env responds to its actions" in output


def test_inspect_reports_that_images_are_not_compared():
    env = TransformObservation(PointEnv(), lambda _: np.zeros((64, 64, 3), "u1"), spaces.Box(0, 255, (64, 64, 3), np.uint8))
    text = describe_validation(load_demos_for_env(collect_demo(env), env), "Image-v0", has_mismatch=False)
    assert "It fits" not in text
    assert "Not confirmed: the contents of its images" in text


def test_inspect_does_not_claim_a_fit_after_a_warning(capsys):
    np.savez("late.npz", obs=CAR_DEMO.obs[1:], acts=CAR_DEMO.acts)
    with pytest.warns(EnvMismatchWarning, match="one step late"):
        main(["inspect", "late.npz", "--env", "MountainCar-v0"])
    assert "It may not fit MountainCar-v0" in capsys.readouterr().out
