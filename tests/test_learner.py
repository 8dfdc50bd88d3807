"""RelationalPolicy with stock SAC: its teachers, replay buffer, clock, storage and export."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

import sb3_pgfdc as pg
from benchmarks.robots.demonstrators import record_demonstrations
from benchmarks.robots.evaluation import OnnxAgent
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.truncation import TruncationWrapper
from sb3_pgfdc.learner.progress import compute_progress
from sb3_pgfdc.learner.replay import EpisodeData, EpisodeReplayBuffer
from sb3_pgfdc.learner.schedule import EpisodeSchedule
from sb3_pgfdc.learner.teacher_search import REPLAY_GAINS, TeacherSearch
from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.finder import RelationFinder
from sb3_pgfdc.rewards.relations.relation import RelationSet
from sb3_pgfdc.teachers.base import TeacherConfig
from sb3_pgfdc.teachers.tracking.controller import TrackingGains
from sb3_pgfdc.teachers.tracking.dynamics import LocalDynamicsModel, Trajectory
from sb3_pgfdc.teachers.tracking.lqr import RegulatorCosts, compute_deviations
from sb3_pgfdc.teachers.tracking.reference import Reference
from sb3_pgfdc.teachers.tracking.teacher import TrackingTeacher
from sb3_pgfdc.teachers.tracking.tuning import OffsetTuner
from sb3_pgfdc.training.trainer import get_trainers
from tests.test_relations import collect_probes, make_finder, make_relation

UNIT_BOX = gym.spaces.Box(-1, 1, (1,))


class SequenceEnv(gym.Env):
    """Succeeds if the actions are close to a fixed sequence. The observation does not tell the step."""

    observation_space, action_space = UNIT_BOX, gym.spaces.Box(0, 10, (1,))
    sequence = np.array([[8], [2], [2], [8], [5], [8]], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.errors = []
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.errors.append(abs(action[0] - self.sequence[len(self.errors), 0]))
        is_done = len(self.errors) == len(self.sequence)
        is_success = bool(is_done and max(self.errors) < 2.5)
        return np.zeros(1, np.float32), float(is_success), is_done, False, {"is_success": is_success}


def count_successes(env, agent, n_episodes):
    success_count = 0
    for seed in range(n_episodes):
        agent.reset()
        success_count += bool(collect_episode(env, agent.predict, 5000 + seed).success)
    return success_count


def make_cart_model(**kwargs):
    task = get_robot_task("Cart-v0")
    venv = make_vec_env(lambda: TruncationWrapper(task.make_env()), 4, seed=0)
    wrapper = pg.VecPGfDCPlus(venv, kwargs.pop("demos", record_demonstrations(task.make_env(), 100)))
    env = kwargs.pop("wrap", lambda venv: venv)(wrapper)
    return SAC(pg.RelationalPolicy, env, **dict(ent_coef=1.0, seed=0, device="cpu", buffer_size=5000, batch_size=16) | kwargs)


def make_buffer(buffer_size=100, n_steps=2):
    buffer = EpisodeReplayBuffer(buffer_size, UNIT_BOX, UNIT_BOX, th.device("cpu"), 0.5, n_steps, np.random.default_rng(0))
    buffer.encode = lambda obs, episode_steps: obs
    return buffer


def make_episode(first_obs, rewards, is_terminated, is_success):
    obs = first_obs + np.arange(len(rewards) + 1.0)[:, None]
    return EpisodeData(
        obs, np.zeros((len(rewards), 1)), np.array(rewards, float), np.zeros(len(rewards)), is_terminated, is_success
    )


def sample_rows(buffer):
    """Return the next observation, the reward and the discount by observation."""
    samples = buffer.sample(512)
    rows = th.cat([samples.observations, samples.next_observations, samples.rewards, samples.discounts], 1).tolist()
    return {row[0]: row[1:] for row in rows}


def make_arm_teacher(gains):
    env = get_robot_task("PlanarArm-v0").make_env()
    demo = record_demonstrations(env, 103)[0]
    statistics = ElementStatistics(demo.obs.astype(float), collect_probes(env))
    finder = RelationFinder(statistics, env.observation_space.low, env.observation_space.high)
    reference = Reference.from_relations(finder.rank_relation_sets(np.random.default_rng(0))[0], statistics, demo.acts, False)
    rng, trajectories = np.random.default_rng(0), []
    for seed in range(12):
        episode = collect_episode(env, np.repeat(rng.uniform(-1, 1, (15, 4)), 10, 0).astype(np.float32), seed)
        trajectories.append(Trajectory(episode.obs, episode.acts))
    return env, demo, TrackingTeacher(reference, gains, trajectories, np.array([-np.ones(4), np.ones(4)]), "")


def test_replay_normalizes_n_step_rewards():
    """With a step cost of -1 and a success reward of 3, each successful step is worth 1 - gamma and the last one 1 more."""
    buffer = make_buffer()
    buffer.set_demos([make_episode(0, [np.nan] * 3, is_terminated=True, is_success=True)])
    buffer.add_episode(make_episode(10, [-1, -1, -1, 3, 3], is_terminated=False, is_success=True))
    buffer.add_episode(make_episode(20, [-1], is_terminated=True, is_success=False))

    assert sample_rows(buffer) == {
        0: [2, 0, 0.25],
        1: [3, 0.5, 0],
        2: [3, 1, 0],
        10: [12, 0, 0.25],
        11: [13, 0, 0.25],
        12: [14, 0.25, 0.25],
        13: [15, 0.75, 0.25],
        14: [15, 0.5, 0.5],
        20: [21, 0, 0],
    }


def test_replay_keeps_fraction_of_demonstrations():
    buffer = make_buffer(buffer_size=4)
    buffer.set_demos([make_episode(0, [0] * 8, is_terminated=True, is_success=True)])
    for _ in range(10):
        buffer.add_episode(make_episode(100, [0] * 3, is_terminated=False, is_success=False))
    assert (buffer.sample(128).observations < 100).sum() == 8


def test_dynamics_model_recovers_jacobian():
    """The fingertip's response to the first joint is the fingertip's position turned by 90 degrees, times 0.08 radians."""
    _, _, teacher = make_arm_teacher(TrackingGains(1))
    model, obs = LocalDynamicsModel(teacher.reference, teacher.trajectories, 1, False), teacher.trajectories[0].obs[5]
    control = model.get_control_matrix(model.fit_local_model(teacher.reference.get_states(obs))[0])
    assert (control[:, 0] * teacher.reference.state_scale)[3:] == pytest.approx([-0.08 * obs[4], 0.08 * obs[3]], abs=0.012)


def test_tracking_teacher_solves_new_layouts():
    """Its model has seen only random actions, and a stored copy acts the same."""
    env, demo, teacher = make_arm_teacher(TrackingGains(horizon=1, tolerance=1.0, is_direct=True))
    restored = TrackingTeacher.from_state_dict(teacher.state_dict(), TeacherConfig())
    episodes = [collect_episode(env, teacher.start_episode(demo.obs[0]).compute_action, 50 + seed) for seed in range(10)]

    assert sum(episode.success for episode in episodes) >= 8
    assert collect_episode(env, restored.start_episode(demo.obs[0]).compute_action, 50).acts == pytest.approx(episodes[0].acts)


@pytest.mark.parametrize("gains", [TrackingGains(horizon=6), RegulatorCosts()])
def test_tracking_teacher_repeats_demonstration_without_deviation(gains):
    _, demo, teacher = make_arm_teacher(gains)
    controller = teacher.start_episode(demo.obs[0])
    assert np.array([controller.compute_action(obs) for obs in demo.obs[:5]]) == pytest.approx(demo.acts[:5], abs=1e-4)


def test_truncation_is_logged_by_monitor():
    env = Monitor(TruncationWrapper(get_robot_task("Cart-v0").make_env()))
    env.reset(seed=0)
    assert not env.step(np.zeros(2))[3]
    env.get_wrapper_attr("truncate_next_step")()
    *_, terminated, truncated, info = env.step(np.zeros(2))
    assert (terminated, truncated, info["episode"]["l"]) == (False, True, 2)
    env.reset()
    assert not env.step(np.zeros(2))[3]


@pytest.mark.slow
def test_learner_solves_cart_and_resumes():
    """The exported network solves a cart in mixed units, and still does after more training from its zip."""
    task = get_robot_task("CartMixedScale-v0")
    env = task.make_env()
    demos = [pg.Episode(demo.obs, demo.acts) for demo in record_demonstrations(env, 100)]
    pg.make_agent(task.env_id, demos, seed=0).learn(9000, callback=pg.IntrinsicRewardCallback()).save("agent")
    pg.export_agent("agent.zip", "agent.onnx")
    assert count_successes(env, OnnxAgent("agent.onnx"), 30) >= 28

    model = SAC.load("agent", pg.VecPGfDCPlus(make_vec_env(lambda: TruncationWrapper(task.make_env()), 4, seed=1), demos))
    model.learn(1200, callback=pg.IntrinsicRewardCallback()).save("resumed")
    assert count_successes(env, pg.load_agent("resumed.zip"), 30) >= 27


def test_learner_uses_clock_where_observation_does_not_suffice():
    demo = collect_episode(SequenceEnv(), SequenceEnv.sequence, 0)
    model = pg.make_agent(SequenceEnv, [demo], seed=0).learn(1600, callback=pg.IntrinsicRewardCallback())
    model.save("agent")
    pg.export_agent("agent.zip", "agent.onnx")

    assert count_successes(SequenceEnv(), pg.load_agent("agent.zip"), 2) == 2
    assert count_successes(SequenceEnv(), OnnxAgent("agent.onnx"), 2) == 2
    with pytest.raises(ValueError, match="requires `episode_start`"):
        model.predict(np.zeros(1))
    with pytest.raises(ValueError, match="depends on the episode's step"):
        model.policy.actor(th.zeros(1, 1))


def test_learner_trains_critic_without_teacher():
    """SB3's default ``learning_starts`` begins mid-episode, and the run repeats with its seed and keeps its replay buffer."""
    model, repeated = (
        make_cart_model(policy_kwargs={"teacher": "none"}).learn(1500, callback=pg.IntrinsicRewardCallback()) for _ in range(2)
    )
    model.save_replay_buffer("buffer.pkl")
    step_count = model.replay_buffer.size()
    model.load_replay_buffer("buffer.pkl")

    assert model.policy.teacher is None
    assert model.logger.name_to_value["train/n_updates"] > 0
    assert model.gradient_steps == 1
    assert all(map(th.equal, model.policy.parameters(), repeated.policy.parameters(), strict=True))
    assert model.replay_buffer.size() == step_count > 500


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"ent_coef": "auto"}, "ent_coef='auto'"),
        ({"demos": None}, "requires a demonstration"),
        ({"wrap": VecNormalize}, "VecNormalize changes them"),
        ({"policy_kwargs": {"learner_kwargs": {"use_clok": False}}}, "unknown key 'use_clok'"),
        ({"policy_kwargs": {"learner_kwargs": {"n_steps": 0}}}, "at least 1, got 0"),
    ],
)
def test_learner_rejects_invalid_setup(kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_cart_model(**kwargs).learn(8, callback=pg.IntrinsicRewardCallback())


@pytest.mark.parametrize("length", [1, 2])
def test_learner_accepts_shortest_demonstrations(length):
    demo = record_demonstrations(get_robot_task("Cart-v0").make_env(), 100)[0]
    model = make_cart_model(demos=[pg.Episode(demo.obs[-length - 1 :], demo.acts[-length:])], learning_starts=0)
    model.learn(1200, callback=pg.IntrinsicRewardCallback())
    assert np.isfinite(model.policy.predict_with_network(demo.obs[0], None, np.ones(1))[0]).all()


class DelayedPushEnv(gym.Env):
    """
    The object moves by the mean of the actions of steps 104 to 119. It must end within 0.12 of a random goal.

    The observation is the last action, the object's position, and the goal's in other units.
    """

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (3,)), UNIT_BOX

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.position, self.goal = 0, 0.0, self.np_random.uniform(0.3, 0.7)
        return self._get_obs(0.0), {}

    def step(self, action):
        self.position += action[0] / 16 * (self.step_count >= 104)
        self.step_count += 1
        is_success = bool(self.step_count == 120 and abs(self.position - self.goal) < 0.12)
        return self._get_obs(action[0]), float(is_success), self.step_count == 120, False, {"is_success": is_success}

    def _get_obs(self, action):
        return np.array([action, self.position, 50 + 10 * self.goal], np.float32)


def test_tuner_learns_offset_and_slope():
    """The demonstration pushes to 0.3, so its replay succeeds for 30% of the goals, and no constant offset for over 60%."""
    env, rng, actions = DelayedPushEnv(), np.random.default_rng(0), np.full((120, 1), 0.3, np.float32)
    actions[:60] = -0.7
    demo = collect_episode(env, actions, 0)
    statistics, no_relations = ElementStatistics(demo.obs.astype(float), collect_probes(env)), RelationSet([], 3)
    reference = Reference.from_relations(no_relations, statistics, demo.acts, False)
    teacher = TrackingTeacher(reference, REPLAY_GAINS, [Trajectory(demo.obs, demo.acts)], np.array([[-1], [1]]), "")
    tuner = OffsetTuner(teacher, statistics)

    def run_episode(teacher, seed, perturbation):
        controller, offsets = teacher.start_episode(env.reset(seed=seed)[0]), iter(perturbation)
        return collect_episode(env, lambda obs: np.float32(controller.compute_action(obs) + next(offsets)).clip(-1, 1), seed)

    for seed in range(300):
        perturbation = tuner.sample_perturbation(rng)
        episode = run_episode(teacher, seed, perturbation)
        tuner.report_outcome(perturbation, episode.obs[0], episode.success, 1 - abs(env.position - env.goal), 0.7 * seed / 300)

    restored = TrackingTeacher.from_state_dict(teacher.state_dict(), TeacherConfig())
    OffsetTuner(restored, statistics)  # A resumed run continues from the stored offsets.
    assert sum(run_episode(restored, 1000 + seed, np.zeros(120)).success for seed in range(30)) >= 24


def test_progress_ranks_partial_effects():
    """The demonstration moves the object to 0.5. An episode that reaches 0.25 and falls back to 0.1 has (0.5 + 0.2) / 2."""
    env = DelayedPushEnv()
    demo = collect_episode(env, np.full((120, 1), 0.5, np.float32), 0)
    statistics = ElementStatistics(demo.obs.astype(float), collect_probes(env))
    partial_obs = np.array([[0, 0, 55], [1, 0.25, 55], [-1, 0.1, 55]])

    assert compute_progress(demo.obs, statistics, RelationSet([], 3)) == pytest.approx(1)
    assert compute_progress(partial_obs, statistics, RelationSet([], 3)) == pytest.approx(0.35, abs=1e-4)


def test_retargeted_reference_ignores_motion_of_anchor():
    """The deviation is the cart's distance from the demonstrated path, translated by the parcel's initial deviation."""
    finder = make_finder("Cart-v0", 100)
    demo_obs, relation_set = finder.statistics.demo_obs, RelationSet([make_relation(0, 2)], 6)
    actions = np.zeros((len(demo_obs) - 1, 2))
    reference = Reference.from_relations(relation_set, finder.statistics, actions, False).retarget_path(relation_set, demo_obs)
    initial_obs, obs = demo_obs[0] + 0.2 * np.eye(6)[2], demo_obs[9] + 0.05 * np.eye(6)[0] + 7 * np.eye(6)[2]

    deviations = compute_deviations(reference, reference.freeze_passive_elements(obs, initial_obs), 9)
    assert deviations[-1] == pytest.approx((0.05 - 0.2) / 0.5)


def test_schedule_leaves_teacher_that_cannot_be_cloned():
    """A teacher that always succeeds is cloned until 24 episodes of the network have failed, and then a weaker one."""
    _, demo, teacher = make_arm_teacher(TrackingGains(1))
    statistics = ElementStatistics(demo.obs.astype(float), collect_probes(get_robot_task("PlanarArm-v0").make_env()))
    search = TeacherSearch(statistics, Trajectory(demo.obs, demo.acts), teacher.action_bounds, list("abcdefghi"), teacher)
    schedule = EpisodeSchedule([])
    schedule.start_search(search, use_tuning=True)
    for index in range(40):
        search.specialized.add_outcome(True)
        search.replay.add_outcome(index % 10 != 0)

    selected = []
    for _ in range(24):
        schedule.add_measurement(False)
        search.update_best()
        selected.append(search.best)
    assert selected == [search.specialized] * 23 + [search.replay]
    assert search.specialized.success_rate > 0.95


@pytest.mark.parametrize("seed", [0, 1])
def test_learner_prefers_teacher_that_can_label(seed):
    """On the cart, waypoint tracking succeeds first, but its episodes are harder to clone than a direct teacher's."""
    learner_kwargs = {"cloning_updates_per_step": 0, "q_weight": 0}
    model = make_cart_model(seed=seed, learning_starts=0, policy_kwargs={"learner_kwargs": learner_kwargs})
    model.learn(5000, callback=pg.IntrinsicRewardCallback())
    search = get_trainers(model.env)[0].hooks["learner"].schedule.search
    assert search.specialized.success_count > 0
    assert search.best.gains.is_direct
