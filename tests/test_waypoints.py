"""The waypoint teacher and the grid planner: what they extract from a demonstration, and how they adapt."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from numpy.linalg import norm

from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.teachers.waypoints.tuning import BayesUcbTuner, Candidate, ControllerParameters
from tests.robots import (
    CraneEnv,
    WallMazeEnv,
    collect_agent_episode,
    collect_scripted_episode,
    count_successes,
    make_untrained_agent,
)
from tests.utils import collect_random_episode


class SwitchEnv(WallMazeEnv):
    """The goal counts only after a visit to a switch. Noisy observation: position, switch flag, switch, goal."""

    observation_space = gym.spaces.Box(-1, 2, (7,), np.float64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.switch, self.is_switch_on = self.np_random.uniform(0.1, 0.9, 2), False
        return self._get_obs(), {}

    def _get_obs(self):
        return np.r_[self.position, self.is_switch_on, self.switch, self.goal] + self.np_random.normal(0, 0.001, 7)

    def step(self, action):
        self.position, self.step_count = self.position + 0.03 * action, self.step_count + 1
        self.is_switch_on |= norm(self.position - self.switch) < 0.05
        is_success = bool(self.is_switch_on and norm(self.position - self.goal) < 0.05)
        return self._get_obs(), float(is_success), is_success, self.step_count == 150, {}

    def get_scripted_action(self, obs):
        return np.float32(15 * ((self.goal if self.is_switch_on else self.switch) - self.position)).clip(-1, 1)


class SlippingCraneEnv(CraneEnv):
    """The box slides 0.05 along x within the gripper in step 25."""

    def step(self, action):
        self.box = self.box + np.array([0.05, 0, 0]) * (self.step_count == 25 and self.is_grasping)
        return super().step(action)


class TwoBoxEnv(CraneEnv):
    """A goal environment with two boxes. The script delivers only the first."""

    observation_space = gym.spaces.Dict(
        {
            key: gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)
            for key, size in {"observation": 3, "achieved_goal": 6, "desired_goal": 6}.items()
        }
    )

    def reset(self, seed=None, options=None):
        self.other_box, self.other_goal = np.zeros((2, 3))
        super().reset(seed=seed)
        self.other_box = self.np_random.uniform([0.2, 0.05, 0.3], [0.8, 0.15, 0.3])
        self.other_goal = self.np_random.uniform([0.2, 0.85, 0.4], [0.8, 0.95, 0.6])
        return self._get_obs(), {}

    def _get_obs(self):
        boxes, goals = np.r_[self.box, self.other_box], np.r_[self.goal, self.other_goal]
        return {"observation": self.position, "achieved_goal": boxes, "desired_goal": goals}


def train_teacher(env, teacher, n_episodes):
    rng = np.random.default_rng(0)
    for seed in range(n_episodes):
        controller = teacher.start_episode(env.reset(seed=seed)[0], rng)
        teacher.report_outcome(controller, bool(collect_episode(env, controller.compute_action, seed).rews.sum() > 0))


def collect_simulator_demos(env):
    from benchmarks.robots.demonstrators import record_demonstrations

    return record_demonstrations(env, 100)


@pytest.mark.parametrize("seed", range(8))
def test_waypoints_are_invariant_to_units_and_origin(seed):
    """One demonstration transfers to new initial states at any scale, with absolute or relative positions."""
    env = CraneEnv(scale=10 ** np.random.default_rng(seed).uniform(-2, 3), is_relative=seed % 2)
    agent = make_untrained_agent(env, collect_scripted_episode(env, seed))
    model = agent.policy.teacher.best_plan.segmentation.end_effector

    assert agent.policy.teacher.get_description() == "Waypoint tracking moves obs[5:8] to obs[9:12], then obs[2:5]."
    assert (model.gain, model.momentum) == pytest.approx((0.04 * env.scale, 0), rel=0.01, abs=0.001)
    assert count_successes(env, agent) == 10


def test_waypoints_outpace_slow_demo():
    env = CraneEnv()
    slow_demo = collect_scripted_episode(env, speed=0.4)
    episode = collect_agent_episode(env, make_untrained_agent(env, slow_demo), seed=0)

    assert episode.success
    assert len(episode) < 0.7 * len(slow_demo)


@pytest.mark.parametrize("env_id", ["MountainCarContinuous-v0", "Pendulum-v1"])
def test_waypoints_require_cartesian_control(env_id):
    env = gym.make(env_id)
    assert make_untrained_agent(env, replace(collect_random_episode(env, 50), rews=None)).policy.teacher is None


def test_waypoints_require_successful_demo():
    demo = collect_scripted_episode(CraneEnv())
    assert make_untrained_agent(CraneEnv(), replace(demo, rews=0 * demo.rews, success=False)).policy.teacher is None


@pytest.mark.parametrize("seed", range(3))
def test_waypoints_include_via_point(seed):
    """A static landmark that the demonstration passes becomes a waypoint."""
    env = SwitchEnv()
    agent = make_untrained_agent(env, collect_scripted_episode(env, seed))

    assert agent.policy.teacher.get_description() == "Waypoint tracking moves obs[0:2] to obs[3:5], then obs[5:7]."
    assert count_successes(env, agent) >= 9


def test_waypoints_extend_demo_to_all_goals():
    """A demonstration that delivers one of two boxes gives a plan that delivers both."""
    teacher = make_untrained_agent(TwoBoxEnv(), collect_scripted_episode(TwoBoxEnv())).policy.teacher
    assert teacher.get_description() == (
        "Waypoint tracking moves observation[0:3] to achieved_goal[0:3], then desired_goal[0:3], "
        "then achieved_goal[3:6], then desired_goal[3:6]."
    )


def test_waypoints_refit_wrong_dynamics_model():
    env = CraneEnv()
    teacher = make_untrained_agent(env, collect_scripted_episode(env)).policy.teacher
    segmentation = teacher.best_plan.segmentation
    wrong_segmentation = replace(segmentation, end_effector=replace(segmentation.end_effector, gain=0.01))
    teacher.plan_set.plans = [replace(plan, segmentation=wrong_segmentation) for plan in teacher.plan_set.plans]

    train_teacher(env, teacher, n_episodes=60)

    assert teacher.best_plan.segmentation.end_effector.gain == pytest.approx(0.04, rel=0.01)
    assert teacher.tuner.best_candidate.failure_count == 0


def test_waypoints_grasp_feedback_option():
    """Only with ``use_grasp_feedback`` is a box that slips in the gripper delivered without a second grasp."""
    demo, env = collect_scripted_episode(CraneEnv()), SlippingCraneEnv()
    with_feedback, without_feedback = (
        collect_agent_episode(env, make_untrained_agent(env, demo, use_grasp_feedback=is_enabled), seed=0)
        for is_enabled in (True, False)
    )

    assert with_feedback.success
    assert len(with_feedback) <= len(demo) + 2
    assert len(without_feedback) > len(demo) + 5


@pytest.mark.parametrize("use_pushing", [True, False])
def test_waypoints_pushing_option(use_pushing):
    with gym.make("gymnasium_robotics:FetchPush-v4") as env:
        teacher = make_untrained_agent(env, *collect_simulator_demos(env), use_pushing=use_pushing).policy.teacher

    assert any(plan.is_pushing for plan in teacher.plan_set.plans) == use_pushing


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["FetchPickAndPlace-v4", "FetchPush-v4", "PandaStack-v3", "SparseMetaWorld-hammer-v3"])
def test_waypoints_solve_simulated_arms(env_id):
    import benchmarks.robots.envs  # noqa: F401

    if env_id.startswith("Panda"):
        pytest.importorskip("panda_gym", reason="requires the panda extra, which takes minutes to compile")
    with gym.make(env_id) as env:
        agent = make_untrained_agent(env, *collect_simulator_demos(env))
        assert [collect_agent_episode(env, agent, seed).success for seed in range(3)] == [True] * 3


def test_controller_parameters_vector_order():
    """Saved teachers store these vectors, so each index keeps its meaning."""
    doubling = np.log(2) / 0.35
    parameters = ControllerParameters.from_vector([doubling * exponent for exponent in range(-4, 4)] + [2, 7, 8], n_dims=2)
    values = vars(parameters).copy()

    assert values.pop("waypoint_offsets").tolist() == [[7, 8]]
    assert values == pytest.approx(
        {
            "rigid_radius": 9 / 16,
            "playback_speed": 1.5 / 8,
            "tracking_tolerance": 1.5 / 4,
            "slip_threshold": 7 / 2,
            "grasp_feedback_gain": 0.8,
            "gripper_scale": 2,
            "clearance_ratio": 2.1 * 4,
            "push_depth_ratio": 0.7 * 8,
            "lift_height": 6,
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_tuner_finds_successful_plan_and_parameter(seed):
    rng, tuner = np.random.default_rng(seed), BayesUcbTuner([Candidate(plan_index, [0.0] * 4) for plan_index in range(3)])
    for _ in range(300):
        candidate = tuner.select_candidate(rng)
        tuner.report_outcome(candidate, bool(candidate.plan_index == 1 and candidate.vector[2] + rng.normal(0, 0.3) > 0.1))

    assert tuner.best_candidate.plan_index == 1
    assert tuner.best_candidate.vector[2] > 0.5


@pytest.fixture(scope="module")
def collision_free_demo():
    """The shortest of 20 demonstrations, which passes above the wall."""
    return min((collect_scripted_episode(WallMazeEnv(), seed) for seed in range(20)), key=len)


def test_grid_planner_learns_obstacles(collision_free_demo):
    """Training adds an obstacle that the demonstration never touches to the occupancy grid, and evaluation does not."""
    env = WallMazeEnv()
    agent = make_untrained_agent(env, collision_free_demo)
    initial_success_count = count_successes(env, agent, n_episodes=20)
    assert not agent.policy.teacher.grid.collision_counts.any()

    train_teacher(env, agent.policy.teacher, n_episodes=60)
    final_success_count = count_successes(env, agent, n_episodes=20)

    assert final_success_count > initial_success_count
    assert final_success_count >= 19


@pytest.mark.parametrize("use_collision_mapping", [True, False])
def test_grid_planner_collision_mapping_option(collision_free_demo, use_collision_mapping):
    env = WallMazeEnv()
    teacher = make_untrained_agent(env, collision_free_demo, use_collision_mapping=use_collision_mapping).policy.teacher
    train_teacher(env, teacher, n_episodes=5)
    assert teacher.grid.collision_counts.any() == use_collision_mapping
