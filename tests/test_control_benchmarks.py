"""The continuous-control tasks of the benchmark, their evaluation and their baselines."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch as th
from onnx import TensorProto, helper

from benchmarks.demonstrations import save_observations_and_actions
from benchmarks.jobs import load_benchmark, select_jobs
from benchmarks.robots.baselines import CpuTimeLimitCallback, ReplayAgent
from benchmarks.robots.demonstrators import get_job_demonstrations, record_demonstrations
from benchmarks.robots.evaluation import OnnxAgent, evaluate_on_task, is_stacked, run_episode
from benchmarks.robots.rlpd import make_rlpd
from benchmarks.robots.runs import TrainingCurveCallback, run_network_job
from benchmarks.robots.simple_envs import SCRIPTED_POLICIES
from benchmarks.robots.tasks import get_robot_task, is_flag_set
from sb3_pgfdc.experiments.jobs import Job


def make_job(task, demos="one", seed=0, **config):
    return Job("A", task, seed, "", "sac", config, demos, directories={"robot_data": "."})


@pytest.mark.parametrize("task", [*SCRIPTED_POLICIES, "Shuffled-PlanarArm-v0"])
def test_demonstration_replays_to_success(task):
    """Job seed 2 is demonstrated from ``reset(seed=1002)``."""
    env = get_robot_task(task).make_env()
    (demo,) = get_job_demonstrations(make_job(task, seed=2), env)
    rollout = run_episode(env, ReplayAgent(demo.acts).predict, 1002)
    np.testing.assert_array_equal(rollout.observations, demo.obs)
    assert rollout.infos[-1]["is_success"]


def test_demonstration_skips_failed_seeds():
    env = get_robot_task("Cart-v0").make_env()
    policies = iter([lambda _: np.zeros(2), SCRIPTED_POLICIES["Cart-v0"]])
    (demo,) = record_demonstrations(env, seed=0, make_policy=lambda _: next(policies))
    np.testing.assert_array_equal(demo.obs[0], env.reset(seed=1001)[0])


def test_demonstration_of_a_person_is_the_file_of_the_seed():
    """The file that training gets holds only observations and actions."""
    for seed in range(2):
        arrays = {"obs.observation": np.full((3, 2), seed), "obs.achieved_goal.kettle": np.zeros((3, 1))}
        np.savez(f"kitchen_human_{seed}.npz", acts=np.zeros((2, 1)), rews=np.ones(2), **arrays)
    (demo,) = get_job_demonstrations(make_job("FrankaKitchen-v1", seed=1), env=None)
    with np.load(save_observations_and_actions(demo, Path("demo.npz"))) as file:
        assert sorted(file) == ["acts", "obs.achieved_goal.kettle", "obs.observation"]
        assert file["obs.observation"].tolist() == [[1, 1]] * 3


def test_cart_encodings():
    pairs, split_axes, mixed_scale = (
        get_robot_task(task).make_env().reset(seed=0)[0] for task in ("Cart-v0", "CartSplitAxes-v0", "CartMixedScale-v0")
    )
    assert split_axes.tolist() == [*pairs[::2], *pairs[1::2]]
    assert mixed_scale == pytest.approx([*(2 * pairs[:2] - 1), *pairs[2:]], abs=1e-6)


def test_evaluation_separates_a_controller_from_a_replay():
    job = make_job("Cart-v0", eval_episodes=5)
    env = get_robot_task(job.task).make_env()
    controller = SimpleNamespace(reset=lambda: None, predict=SCRIPTED_POLICIES[job.task])
    assert evaluate_on_task(job, env, controller)["success"] == 1
    assert evaluate_on_task(job, env, ReplayAgent(record_demonstrations(env, 0)[0].acts))["success"] == 0


@pytest.mark.parametrize(("remaining_subtasks", "expected"), [([], True), (["kettle"], False)])
def test_kitchen_requires_all_subtasks(remaining_subtasks, expected):
    assert get_robot_task("FrankaKitchen-v1").is_success({"tasks_to_complete": remaining_subtasks}) is expected


@pytest.mark.parametrize(
    ("upper_cube", "expected"), [([0.01, 0, 0.06], True), ([0, 0, 0.09], False), ([0.04, 0, 0.02], False)]
)
def test_stacking_criterion(upper_cube, expected):
    assert is_stacked({"achieved_goal": np.array([0, 0, 0.02, *upper_cube])}) is expected


@pytest.mark.parametrize("input_name", ["observation", "achieved_goal.kettle"])
def test_onnx_agent_carries_and_resets_the_state(input_name):
    """The graph's action and next state are both the sum of the observation and the state."""

    def describe_tensors(*names):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 2]) for name in names]

    nodes = [helper.make_node("Add", [input_name, "state"], [output]) for output in ("action", "next_state")]
    graph = helper.make_graph(nodes, "sum", describe_tensors(input_name, "state"), describe_tensors("action", "next_state"))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), "agent.onnx")
    agent = OnnxAgent(Path("agent.onnx"))
    obs = np.array([1.0, 2.0]) if input_name == "observation" else {input_name: np.array([1.0, 2.0])}
    assert [agent.predict(obs).tolist() for _ in range(2)] == [[1, 2], [2, 4]]
    agent.reset()
    assert agent.predict(obs).tolist() == [1, 2]


def test_training_curve_counts_final_steps_over_a_full_window():
    callback = TrainingCurveCallback(is_flag_set, interval=4)
    callback.model = SimpleNamespace(num_timesteps=0)
    callback.locals = {"infos": [{"is_success": True}] * 2, "dones": [True, False]}
    for callback.model.num_timesteps in (2, 4, 6, 8):
        callback.on_step()
    assert callback.curve["steps"] == [4, 8]
    assert callback.curve["training_success"] == [2 / 20, 4 / 20]


def test_network_job_counts_an_acting_teacher_as_failure(tmp_path, short_pretraining):
    """Right after the probes the waypoint teacher solves the cart, and the network has not replaced it."""
    result = run_network_job(make_job("Cart-v0", n_timesteps=240, eval_episodes=2), tmp_path)
    assert (result["guided"], result["teacher"], result["success"], result["agent_success"]) == (True, "waypoints", 0, 1)
    assert result["network_success"] == 0


def test_network_job_evaluates_the_exported_file(tmp_path, short_pretraining):
    result = run_network_job(
        make_job("PlanarArm-v0", n_timesteps=16, eval_episodes=1, overrides={"teacher": "none"}), tmp_path
    )
    assert (tmp_path / "agent.onnx").exists()
    assert result["guided"] is False
    assert result["steps"] <= 150


def test_control_tasks_have_a_threshold():
    benchmark = load_benchmark()
    assert {job.task for job in select_jobs(benchmark, ["control", "robots"])} <= benchmark.thresholds.keys()


@pytest.fixture
def rlpd():
    env = get_robot_task("Cart-v0").make_env()
    (demo,) = record_demonstrations(env, 0)
    return make_rlpd(env, [demo], seed=0, buffer_size=10, policy_kwargs=dict(n_critics=10, net_arch=[4])), demo


def test_rlpd_samples_half_of_a_batch_from_the_demonstration(rlpd):
    model, demo = rlpd
    batch = model.learn(4).replay_buffer.sample(64)
    is_from_demo = (batch.observations.numpy()[:, None] == demo.obs).all(-1).any(-1)
    assert is_from_demo.sum() == 32


def test_rlpd_critic_outputs(rlpd):
    """All critics are trained, the actor maximizes their mean, and the target uses two of them."""
    critic, obs, actions = rlpd[0].critic, th.rand(3, 6), th.rand(3, 2)
    values = critic(obs, actions)
    (actor_value,) = critic(obs, actions.clone().requires_grad_())
    with th.no_grad():
        target_values = critic(obs, actions)
    assert len(values) == 10
    assert th.allclose(actor_value, sum(values) / 10)
    assert len(target_values) == 2
    assert sum(isinstance(module, th.nn.LayerNorm) for module in critic.modules()) == 10


def test_cpu_time_limit_stops_training(rlpd):
    assert rlpd[0].learn(50, CpuTimeLimitCallback(0)).num_timesteps == 1
