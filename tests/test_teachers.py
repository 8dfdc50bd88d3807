"""Teachers inside an SB3 model: rollouts, selection between teacher and network, storage and export."""

import io
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.teachers import registry
from sb3_pgfdc.teachers.base import Controller, RolloutTeacher
from sb3_pgfdc.teachers.selection import PolicySelector
from tests.robots import CraneEnv, WallMazeEnv, collect_scripted_episode, count_successes, make_untrained_agent
from tests.utils import make_small_model, make_test_vec_env, train_model

pytestmark = pytest.mark.usefixtures("short_pretraining")
CRANE_DESCRIPTION = "Waypoint tracking moves obs[5:8] to obs[9:12], then obs[2:5]."


class BanditEnv(gym.Env):
    """One-step episodes that succeed if the action is at least ``min_action``."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, min_action):
        self.min_action = min_action

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        is_success = bool(action[0] >= self.min_action)
        return np.zeros(1, np.float32), float(is_success), True, False, {"is_success": is_success}


class ConstantTeacher(RolloutTeacher, Controller):
    """Repeats the first demonstrated action."""

    name = "constant"

    def __init__(self, action):
        self.action, self.outcomes = action, []

    @classmethod
    def from_context(cls, context):
        return cls(context.demos[0].acts[0].tolist())

    def start_episode(self, obs, rng=None):
        return self

    def compute_action(self, obs):
        return np.array(self.action)

    def report_outcome(self, controller, is_success):
        self.outcomes.append(is_success)

    def get_description(self):
        return "A constant action."

    def state_dict(self):
        return {"action": self.action}

    @classmethod
    def from_state_dict(cls, state, config):
        return cls(state["action"])


@pytest.fixture
def constant_teacher(monkeypatch):
    monkeypatch.setattr(registry, "TEACHER_CLASSES", [*registry.TEACHER_CLASSES, ConstantTeacher])


@pytest.fixture(scope="module")
def crane_demo():
    return collect_scripted_episode(CraneEnv())


@pytest.fixture(scope="module")
def crane_model(crane_demo):
    """A model whose teacher acts. The demonstration has no rewards, so the replay buffer holds only training steps."""
    venv = make_test_vec_env(CraneEnv)
    env = pg.VecPGfDCPlus(venv, replace(crane_demo, rews=None), cloning={"max_pretraining_updates": 3}, replay_demos=False)
    return train_model(env, 192, SAC, policy=pg.GuidedPolicy, learning_starts=0)


def train_bandit(min_action, total_timesteps, **policy_kwargs):
    demo = pg.Episode(np.zeros((2, 1), np.float32), np.ones((1, 1), np.float32))
    env = pg.VecPGfDCPlus(make_test_vec_env(BanditEnv, min_action=min_action), demo, replay_demos=False)
    model_kwargs = dict(policy_kwargs={"net_arch": [8], **policy_kwargs}, learning_starts=0, train_freq=16)
    return train_model(env, total_timesteps, SAC, policy=pg.GuidedPolicy, **model_kwargs)


def make_selector(teacher_successes, network_successes):
    selector = PolicySelector()
    for is_success in teacher_successes:
        selector.add_teacher_episode(is_success)
    for is_success in network_successes:
        selector.add_network_episode(is_success)
    return selector


def make_outcomes(success_count, episode_count):
    return [True] * success_count + [False] * (episode_count - success_count)


def load_stored_teacher(policy):
    return th.load(io.BytesIO(policy.get_extra_state().numpy().tobytes()), weights_only=True)


def set_stored_teacher(policy, stored):
    th.save(stored, stream := io.BytesIO())
    policy.set_extra_state(th.tensor(np.frombuffer(stream.getvalue(), np.uint8)))


@pytest.mark.parametrize(
    ("teacher_counts", "network_counts", "expected"),
    [
        ((34, 34), (33, 34), True),
        ((34, 34), (32, 34), False),
        ((34, 34), (33, 33), False),
        ((10, 20), (16, 34), True),
        ((10, 20), (15, 34), False),
        ((0, 0), (34, 34), False),
    ],
)
def test_selector_margin(teacher_counts, network_counts, expected):
    """The network is selected within three points of the teacher, over 34 episodes of its own."""
    selector = make_selector(make_outcomes(*teacher_counts), make_outcomes(*network_counts))
    assert selector.is_network_selected == expected


@pytest.mark.parametrize(("failure_count", "expected"), [(3, True), (4, False)])
def test_selector_keeps_network_within_ten_points(failure_count, expected):
    assert make_selector([True], [True] * 34 + [False] * failure_count).is_network_selected == expected


def test_selector_success_rates():
    """Rates cover the latest 34 episodes, and exclude the teacher's exploratory ones."""
    assert (PolicySelector().teacher_success_rate, PolicySelector().network_success_rate) == (None, None)
    selector = make_selector(make_outcomes(3, 4), [True] * 27 + [False] * 17)
    selector.add_teacher_episode(False, is_exploratory=True)

    assert (selector.teacher_success_rate, selector.teacher_episode_count) == (0.75, 4)
    assert (selector.network_success_rate, selector.network_episode_count) == (0.5, 34)


@pytest.mark.parametrize(
    ("teacher_counts", "network_counts", "expected"),
    [((10, 10), (1, 10), 0.03), ((10, 10), (5, 10), 0.25), ((10, 10), (10, 10), 0.6), ((10, 20), (0, 20), 0.1)],
)
def test_selector_network_probability(teacher_counts, network_counts, expected):
    """The network gets more episodes as it succeeds, or as the teacher fails."""
    selector = make_selector(make_outcomes(*teacher_counts), make_outcomes(*network_counts))
    assert selector.network_episode_probability == pytest.approx(expected)


@pytest.mark.parametrize(("n_envs", "expected_count"), [(1, 32), (16, 64)])
def test_selector_drops_teacher_without_success(n_envs, expected_count):
    selector = PolicySelector()
    for _ in range(expected_count):
        assert not selector.is_teacher_dropped
        selector.add_teacher_episode(False, n_envs=n_envs)

    assert selector.is_teacher_dropped
    assert selector.is_network_selected
    assert selector.network_episode_probability == 1


def test_selector_keeps_teacher_after_one_success():
    assert not make_selector(make_outcomes(1, 100), []).is_teacher_dropped


@pytest.mark.usefixtures("constant_teacher")
def test_registry_new_teacher_trains_and_loads():
    """A class in ``TEACHER_CLASSES`` collects episodes, receives their outcomes, and is restored from the zip."""
    model = train_bandit(min_action=1, total_timesteps=32)
    model.save("agent")

    assert model.policy.teacher.outcomes.count(True) == model.policy.selector.teacher_episode_count > 25
    assert model.env.trainer.hooks["teacher"].on_rollout_start()["success_rate"] == 1
    assert SAC.load("agent").predict(np.zeros(1), episode_start=np.ones(1))[0].tolist() == [1]


@pytest.mark.usefixtures("constant_teacher")
def test_rollouts_drop_failing_teacher():
    model = train_bandit(min_action=2, total_timesteps=96)
    model.save("agent")

    # The other environment may have started one more episode before the drop.
    assert model.policy.teacher.outcomes in ([False] * 32, [False] * 33)
    assert model.policy.selector.episode_count == 96
    assert not SAC.load("agent").policy.is_teacher_acting


@pytest.mark.usefixtures("constant_teacher")
def test_rollouts_select_successful_network():
    """A network that succeeds gets enough episodes to be selected, although the teacher never fails."""
    train_bandit(min_action=-1, total_timesteps=384).save("agent")
    policy = SAC.load("agent").policy

    assert policy.selector.teacher_success_rate == policy.selector.network_success_rate == 1
    assert not policy.is_teacher_acting


@pytest.mark.usefixtures("constant_teacher")
def test_policy_teacher_none():
    model = train_bandit(min_action=1, total_timesteps=16, teacher="none")
    model.policy.save("policy")

    assert model.policy.teacher is None
    assert (model.replay_buffer.actions[:8] < 1).all()
    assert pg.GuidedPolicy.load("policy").teacher_mode == "none"


@pytest.mark.parametrize(
    ("policy_kwargs", "message"),
    [
        ({"teacher": None}, "`teacher` must be one of .* got None"),
        ({"teacher_kwargs": {"pushing": False}}, "unknown key 'pushing'. Valid keys: use_pushing"),
        ({"teacher_kwargs": {"use_pushing": "false"}}, "must be a bool, got 'false'"),
    ],
)
def test_policy_rejects_invalid_options(policy_kwargs, message):
    with pytest.raises(ValueError, match=message):
        pg.GuidedPolicy(CraneEnv.observation_space, CraneEnv.action_space, lambda _: 0.0, **policy_kwargs)


def test_rollouts_fill_replay_buffer(crane_model):
    """The buffer holds the teacher's successes, with the actions that the environment received."""
    buffer = crane_model.replay_buffer
    displacements = (buffer.next_observations - buffer.observations)[: buffer.pos, :, 5:8]

    assert buffer.rewards.max() >= 1
    assert displacements == pytest.approx(0.04 * buffer.actions[: buffer.pos, :, :3], abs=1e-6)


def test_rollouts_reject_normalized_observations(crane_demo):
    model = make_small_model(VecNormalize(pg.VecPGfDCPlus(make_test_vec_env(CraneEnv), crane_demo)), SAC, pg.GuidedPolicy)
    with pytest.raises(ValueError, match="VecNormalize changes them"):
        model.learn(8, callback=pg.IntrinsicRewardCallback())


@pytest.mark.parametrize("demo_seed", [0, 1])
def test_rollouts_resume(crane_model, demo_seed):
    """Training continues with the saved teacher, unless the demonstration has changed."""
    crane_model.save("agent")
    saved_count, demo = crane_model.policy.selector.episode_count, collect_scripted_episode(CraneEnv(), demo_seed)
    model = SAC.load("agent", pg.VecPGfDCPlus(make_test_vec_env(CraneEnv), demo))
    model.learn(8, callback=pg.IntrinsicRewardCallback())

    assert saved_count > 0
    assert model.policy.selector.episode_count == (saved_count if demo_seed == 0 else 0)
    assert np.array_equal(model.policy.teacher.best_plan.segmentation.demo.obs, demo.obs)


def test_policy_saves_teacher(crane_model):
    """Stock ``SAC.load`` restores the teacher, and both ``evaluate_policy`` and ``load_agent`` use it."""
    crane_model.save("agent")
    model = SAC.load("agent")

    assert vars(model.policy.selector) == vars(crane_model.policy.selector)
    assert model.policy.teacher.tuner.state_dict() == crane_model.policy.teacher.tuner.state_dict()
    assert evaluate_policy(model, make_test_vec_env(CraneEnv, 3), 9) == (1, 0)
    assert count_successes(CraneEnv(), pg.load_agent("agent")) == 10


def test_policy_predict_requires_episode_start(crane_model):
    obs = CraneEnv().reset(seed=0)[0]
    with crane_model.policy.use_network_only():
        assert crane_model.predict(obs, deterministic=True)[0] == pytest.approx(
            crane_model.actor.predict(obs, None, None, True)[0]
        )
    with pytest.raises(ValueError, match=r"requires `episode_start`.*load_agent"):
        crane_model.predict(obs)


class DeterministicModule(th.nn.Module):
    """The wrapper from SB3's manual on exporting."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, obs):
        return self.module(obs, deterministic=True)


def run_traced(module, obs):
    th.onnx.export(module, (obs,), "module.onnx", input_names=["obs"], dynamo=False)
    return onnxruntime.InferenceSession("module.onnx").run(None, {"obs": obs.numpy()})[0]


def run_exported(module, obs):
    return th.export.export(module, (obs,)).module()(obs).numpy(force=True)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("export", [run_traced, run_exported])
@pytest.mark.parametrize("module_name", ["policy", "actor", "layers"])
def test_policy_export_requires_acting_network(crane_demo, export, module_name):
    """Exporting any path through the actor raises while the teacher acts, and works once the network is selected."""
    policy, obs = make_untrained_agent(CraneEnv(), crane_demo).policy, th.zeros(1, 12)
    module = {
        "policy": DeterministicModule(policy),
        "actor": DeterministicModule(policy.actor),
        "layers": th.nn.Sequential(policy.actor.features_extractor, policy.actor.latent_pi, policy.actor.mu, th.nn.Tanh()),
    }[module_name]
    policy.selector = make_selector(make_outcomes(9, 10), make_outcomes(1, 3))
    with pytest.raises(ValueError, match=r"cannot be exported: its teacher \(waypoints\).* 9 of its last 10 .* 1 of 3"):
        export(module, obs)

    policy.selector = make_selector([True], [True] * 50)
    assert 2 * export(module, obs) == pytest.approx(policy.predict(obs.numpy(), deterministic=True)[0], abs=1e-6)


@pytest.mark.parametrize("env_class", [CraneEnv, WallMazeEnv])
@pytest.mark.parametrize(
    ("network_rows", "is_teacher_acting"),
    [([(True, 0.6)] * 25, False), ([(True, 0.6)] * 24, True), ([(True, 0.5)] * 25, True)],
)
def test_storage_format_1_keeps_selection(env_class, network_rows, is_teacher_acting):
    """In format 1 the network acts only if 25 episodes beat the teacher's, in success and then in return."""
    policy = make_untrained_agent(env_class(), collect_scripted_episode(env_class())).policy
    description, state = policy.teacher.get_description(), load_stored_teacher(policy)["state"]
    stored = {"version": 1, "maze": env_class is WallMazeEnv, "layout": state.pop("layout"), "readings": state.pop("readings")}
    stored |= {"state": state, "contest": {"guide": [(True, 0.5)], "network": network_rows, "episodes": 30}}

    set_stored_teacher(policy, stored)

    assert policy.teacher.get_description() == description
    assert policy.is_teacher_acting == is_teacher_acting
    assert (policy.selector.network_success_rate, policy.selector.episode_count) == (1, 30)


@pytest.mark.parametrize(("change", "message"), [({"version": 3}, "format 3"), ({"name": "future"}, "teacher 'future'")])
def test_storage_rejects_newer_release(crane_demo, change, message):
    policy = make_untrained_agent(CraneEnv(), crane_demo).policy
    with pytest.raises(ValueError, match=f"{message}.*Upgrade sb3-pgfdc"):
        set_stored_teacher(policy, load_stored_teacher(policy) | change)


def test_train_command_describes_teacher(crane_demo, capsys):
    pg.save_demonstrations("demo.npz", [crane_demo])
    main(["train", "Crane-v0", "--demos", "demo.npz", "-n", "200", "--eval-episodes", "5", "--eval-freq", "0", "--seed", "0"])
    output = capsys.readouterr().out

    assert "5 of 5" in output
    assert CRANE_DESCRIPTION in output


@pytest.mark.slow
def test_bootstrap_grid_planner_without_demo():
    """Successful exploration episodes in a maze give a grid planner."""
    make_env = partial(gym.make, "gymnasium_robotics:PointMaze_UMaze-v3", continuing_task=False)
    model = pg.make_agent(make_env, seed=101)
    model.env.training_end_callbacks.clear()
    model.learn(4800, callback=pg.IntrinsicRewardCallback()).save("agent")
    agent = pg.load_agent("agent.zip")

    assert agent.teacher.get_description() == "Grid path planning moves achieved_goal[0:2] to desired_goal[0:2]."
    assert count_successes(make_env(), agent) >= 8
