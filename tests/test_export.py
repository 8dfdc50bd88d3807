"""ONNX export, compared with Stable-Baselines3's own predictions."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import sb3_pgfdc as pg
from sb3_pgfdc.agent.export.exporter import export_loaded_agent
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.common.transitions import map_obs

VECTOR = spaces.Box(-2, 5, (3,))
TORQUES = spaces.Box(np.float32([0, -30]), np.float32([1, 10]))
GRID = spaces.Box(0, 5, (7, 8, 2), np.uint8)
PIXELS = spaces.Box(0, 255, (36, 40, 3), np.uint8)
MIXED = spaces.Dict(a=spaces.Box(-1, 1, (2,), np.float64), b=spaces.Discrete(3), c=spaces.MultiDiscrete([2, 3]))
CHOICES = spaces.Discrete(4)


class SampledEnv(gym.Env):
    def __init__(self, observation_space=VECTOR, action_space=CHOICES):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


gym.register("ExportSampled-v0", SampledEnv, max_episode_steps=4)


def make_model(algorithm, policy, env, **kwargs):
    """Create a model with random weights that are large enough for the action to depend on the observation."""
    model = algorithm(policy, env, seed=0, **({} if "PPO" in algorithm.__name__ else {"buffer_size": 1}) | kwargs)
    with th.no_grad():
        for parameter in model.policy.parameters():
            parameter.add_(th.randn_like(parameter) / parameter.shape[-1] ** 0.5)
    return model


def run_file(obs, state=None, **masks):
    session = onnxruntime.InferenceSession("agent.onnx")
    inputs = obs if isinstance(obs, dict) else {"observation": obs}
    if state is None:
        state_size = next(node.shape[1] for node in session.get_inputs() if node.name == "state")
        state = np.zeros((len(next(iter(inputs.values()))), state_size), np.float32)
    return session.run(["action", "next_state"], inputs | {"state": state} | masks)


def sample_batch(space, batch_size=7):
    return map_obs(lambda *rows: np.stack(rows), *(space.sample() for _ in range(batch_size)))


@pytest.mark.parametrize(
    ("algorithm", "policy", "observation_space", "action_space"),
    [
        (PPO, pg.AutoPolicy, MIXED, spaces.MultiDiscrete([3, 2])),
        (PPO, "MlpPolicy", spaces.MultiBinary(4), spaces.MultiBinary(3)),
        (PPO, pg.FourierPolicy, VECTOR, spaces.Box(-1, 2, (2, 2))),
        (PPO, pg.GridPolicy, GRID, CHOICES),
        (PPO, pg.GridPolicy, PIXELS, TORQUES),
        (PPO, "CnnPolicy", PIXELS, CHOICES),
        (PPO, pg.PaperPolicy, spaces.Box(0, 255, (7, 7, 3), np.uint8), CHOICES),
        (DQN, pg.TablePolicy, spaces.Discrete(9), CHOICES),
        (QRDQN, pg.AutoQRDQNPolicy, VECTOR, CHOICES),
        (SAC, pg.GuidedPolicy, MIXED, TORQUES),
        (SAC, pg.RelationalPolicy, MIXED, TORQUES),
        (TQC, pg.AutoTQCPolicy, VECTOR, TORQUES),
        (TD3, pg.AutoTD3Policy, VECTOR, TORQUES),
        (CrossQ, pg.AutoCrossQPolicy, VECTOR, TORQUES),
    ],
)
def test_export_matches_model(algorithm, policy, observation_space, action_space):
    env = SampledEnv(observation_space, action_space)
    model = make_model(algorithm, policy, env)
    model.save("model")
    pg.export_agent("model", "agent.onnx", env)
    obs = sample_batch(observation_space)
    actions, _ = run_file(obs)
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-3)
    assert actions.dtype == action_space.dtype


def test_export_centers_grid_on_agent():
    model = make_model(PPO, pg.GridPolicy, SampledEnv(GRID, TORQUES))
    model.policy.features_extractor.readers[0][0].avatar[:] = th.tensor([1, 3])
    model.save("model")
    pg.export_agent("model", "agent.onnx")
    obs = sample_batch(GRID)
    np.testing.assert_allclose(run_file(obs)[0], model.predict(obs, deterministic=True)[0], atol=1e-3)


@pytest.mark.parametrize("is_normalized_first", [True, False])
def test_export_state_holds_frames_and_lstm(is_normalized_first):
    venv = DummyVecEnv([lambda: SampledEnv(VECTOR, TORQUES)] * 2)
    raw_observations = venv.buf_obs[None]
    venv = VecFrameStack(VecNormalize(venv), 3) if is_normalized_first else VecNormalize(VecFrameStack(venv, 3))
    model = make_model(RecurrentPPO, pg.AutoLstmPolicy, venv, policy_kwargs=dict(lstm_hidden_size=5, n_lstm_layers=2))
    normalizer = model.get_vec_normalize_env()
    normalizer.obs_rms.update(np.random.default_rng(0).normal(1, 2, (9, *normalizer.observation_space.shape)))
    normalizer.training = False
    model.save("model")
    normalizer.save("model_vecnormalize.pkl")
    pg.export_agent("model", "agent.onnx", SampledEnv(VECTOR, TORQUES))

    obs, lstm_state, state = venv.reset(), None, None
    for _ in range(5):
        expected, lstm_state = model.predict(obs, lstm_state, deterministic=True)
        actions, state = run_file(raw_observations, state)
        np.testing.assert_allclose(actions, expected, atol=1e-3)
        obs = venv.step(expected)[0]
    assert state.shape == (2, 2 * 3 + 2 * 2 * 5)


def test_export_state_holds_clock():
    model = make_model(SAC, pg.RelationalPolicy, SampledEnv(VECTOR, TORQUES))
    model.policy.actor.encoder.set_clock(sample_batch(VECTOR, 4), np.linspace(-1, 1, 8).reshape(4, 2), np.ones(3))
    model.save("model")
    pg.export_agent("model", "agent.onnx")
    obs, model_state, state = sample_batch(VECTOR), None, None
    for _ in range(6):
        expected, model_state = model.predict(obs, model_state, np.zeros(len(obs), bool))
        actions, state = run_file(obs, state)
        np.testing.assert_allclose(actions, expected, atol=1e-3)
    assert (state == 6).all()


@pytest.mark.parametrize(
    ("algorithm", "policy", "action_space", "kwargs"),
    [
        (PPO, "MlpPolicy", CHOICES, {}),
        (PPO, "MlpPolicy", spaces.MultiBinary(2), {}),
        (PPO, "MlpPolicy", TORQUES, {}),
        (SAC, "MlpPolicy", TORQUES, {}),
        (SAC, "MlpPolicy", TORQUES, {"use_sde": True}),
        (DQN, pg.UCBPolicy, CHOICES, {}),
    ],
)
def test_export_samples_like_agent(algorithm, policy, action_space, kwargs):
    make_model(algorithm, policy, SampledEnv(VECTOR, action_space), **kwargs).save("model")
    agent = pg.load_agent("model")
    agent.deterministic, agent.exploration_rate = False, 0.5 * (algorithm is DQN)
    export_loaded_agent(agent, "agent.onnx")
    obs = np.full((20_000, 3), 0.1, np.float32)
    actions, expected = run_file(obs)[0].astype(float), agent.predict_batch(obs, None)[0].astype(float)
    tolerance = 0.08 * expected.std(0) + 1e-2
    assert (np.abs(actions.mean(0) - expected.mean(0)) < tolerance).all()
    assert (np.abs(actions.std(0) - expected.std(0)) < tolerance).all()


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize(
    ("action_space", "mask", "expected"),
    [
        (CHOICES, [0, 0, 1, 0], 2),
        (spaces.MultiDiscrete([3, 2]), [0, 0, 1, 1, 0], [2, 0]),
        (spaces.MultiBinary(2), [0, 1, 1, 0], [1, 0]),
    ],
)
def test_export_applies_action_masks(action_space, mask, expected, deterministic):
    make_model(MaskablePPO, pg.AutoMaskablePolicy, SampledEnv(VECTOR, action_space)).save("model")
    agent = pg.load_agent("model")
    agent.deterministic = deterministic
    export_loaded_agent(agent, "agent.onnx")
    actions, _ = run_file(sample_batch(VECTOR, 50), action_masks=np.tile(np.array(mask, bool), (50, 1)))
    assert actions.tolist() == [expected] * 50


def test_export_names_nested_and_reserved_keys():
    pg.make_agent(lambda: SampledEnv(spaces.Dict(goal=spaces.Dict(kettle=VECTOR), state=VECTOR))).save("model")
    pg.export_agent("model", "agent.onnx")
    names = [node.name for node in onnxruntime.InferenceSession("agent.onnx").get_inputs()]
    assert names == ["goal.kettle", "observation.state", "state"]


@pytest.mark.parametrize("observation_space", [MIXED, GRID])
def test_export_works_without_onnxruntime(observation_space, monkeypatch):
    make_model(PPO, pg.AutoPolicy, SampledEnv(observation_space, TORQUES)).save("model")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert pg.export_agent("model", "agent.onnx").is_file()


class NumpyExtractor(FlattenExtractor):
    def forward(self, observations):
        return th.tensor(np.sort(observations.tolist()), dtype=th.float32)


def test_export_rejects_mismatch_and_keeps_previous_file():
    env = SampledEnv(VECTOR, TORQUES)
    make_model(PPO, "MlpPolicy", env, policy_kwargs={"features_extractor_class": NumpyExtractor}).save("model")
    Path("agent.onnx").write_text("previous")
    with pytest.raises(ValueError, match="differ from the agent's"):
        pg.export_agent("model", "agent.onnx")
    assert Path("agent.onnx").read_text() == "previous"
    with pytest.raises(FileExistsError, match=r"not an \.onnx file"):
        pg.export_agent("model", "model.zip")


def test_export_rejects_route_policy():
    with pytest.raises(ValueError, match="outside torch"):
        pg.export_agent(Path(__file__).parent / "released" / "RoutePolicy-1.zip", "agent.onnx")


def test_export_rejects_acting_teacher_unless_disabled():
    make_model(SAC, pg.GuidedPolicy, SampledEnv(VECTOR, TORQUES)).save("model")
    agent = pg.load_agent("model")
    agent.policy.set_teacher(type("Teacher", (), {"name": "waypoints"})())
    with pytest.raises(ValueError, match="its teacher"):
        export_loaded_agent(agent, "agent.onnx")
    agent.is_teacher_enabled = False
    assert export_loaded_agent(agent, "agent.onnx").is_file()


def train_run(*arguments):
    main(["train", "ExportSampled-v0", "-n", "8", "--eval-episodes", "1", *arguments, "n_envs:1", "n_steps:8", "batch_size:8"])


def test_export_command_stacks_frames(capsys):
    train_run("-params", "frame_stack:2")
    main(["export", "logs", "-o", "agent.onnx"])
    output = capsys.readouterr().out
    assert "input observation: float32 (batch, 3)" in output
    assert "input state: float32 (batch, 3)" in output


def test_export_command_rejects_wrapper_statistics():
    train_run("--wrapper", "gymnasium.wrappers.NormalizeObservation", "-params")
    with pytest.raises(SystemExit, match="running statistics of the env wrapper NormalizeObservation"):
        main(["export", "logs"])
