"""PGfDC+ and its components."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_pgfdc as pg
from benchmarks.demonstrations import record_demonstration
from sb3_pgfdc.demos.episode import episodes_to_transitions
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.rewards.milestones import Milestones
from sb3_pgfdc.training.cloning.demonstrations import is_random_demonstration
from sb3_pgfdc.training.cloning.trajectories import remove_loops
from tests.utils import (
    CorridorEnv,
    RandomObservationEnv,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
    make_transitions,
    setup_reward,
    train_model,
)

# A state is (position, whether it has the key, whether the door is open).
STATE_SPACE = spaces.MultiDiscrete([2, 2, 2])
MOVE, KEY, DOOR = range(3)


def toggle_state(state, action):
    return [value ^ (index == action) for index, value in enumerate(state)]


def make_episode_transitions(actions):
    states = [[0, 0, 0]]
    for action in actions:
        states.append(toggle_state(states[-1], action))
    return make_transitions(states[:-1], actions, states[1:], done=np.arange(len(actions)) == len(actions) - 1)


def score_episode(milestones, actions, reward=0.0):
    batch = make_episode_transitions(actions)
    rows = [batch[step : step + 1] for step in range(len(batch))]
    rows[-1] = make_transitions(rows[-1].obs, rows[-1].acts, rows[-1].next_obs, True, reward)
    return [milestones.score(row)[0] for row in rows]


@pytest.fixture
def milestones():
    """The reward after 512 agent steps, of which 3 took the key and none opened the door."""
    reward = setup_reward(Milestones(), STATE_SPACE, make_episode_transitions([MOVE, KEY, MOVE, DOOR]))
    for actions in ([KEY], [KEY], [KEY], [MOVE] * 509):
        score_episode(reward, actions)
    return reward


def test_milestones_event_weights(milestones):
    """An event's weight is the log ratio of its frequencies in the demonstration and for the agent."""
    key, door = np.log(512 / 4 / (3 + 1)), np.log(512 / 4 / (0 + 1))
    assert score_episode(milestones, [MOVE, KEY, MOVE, DOOR]) == pytest.approx([0, key / (key + door), 0, door / (key + door)])


@pytest.mark.parametrize("seed", range(5))
def test_milestones_episode_limit(milestones, seed):
    """Repeating events cannot raise an episode's total above 1."""
    rng = np.random.default_rng(seed)
    for _ in range(10):
        scores = np.array(score_episode(milestones, rng.choice(3, 200, p=[0.9, 0.05, 0.05])))
        assert scores.min() >= 0 and scores.sum() <= 1 + 1e-9 and np.count_nonzero(scores) <= 4


def test_milestones_annealing(milestones):
    """The total decays as episodes succeed."""
    totals = [sum(score_episode(milestones, [KEY, DOOR], reward=1.0)) for _ in range(100)]
    assert totals[0] == pytest.approx(1, abs=0.02) and totals[-1] == pytest.approx(0.98**100, abs=0.01)


@pytest.mark.parametrize(
    ("positions", "expected_indices"),
    [
        ([1, 2, 3], [0, 1, 2]),
        ([1, 1, 1, 2], [2, 3]),
        ([1, 2, 3, 2, 4], [0, 3, 4]),
        ([1, 2, 3, 4, 1, 5, 6, 7, 2, 8], [0, 8, 9]),
    ],
)
def test_remove_loops(positions, expected_indices):
    """The shortest subsequence that reaches the last step is kept."""
    assert remove_loops(np.array(positions)).tolist() == expected_indices


@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN])
def test_plus_solves_corridor(algorithm):
    """PGfDC+ solves a corridor that the algorithm alone does not."""

    def get_mean_return(model):
        return evaluate_policy(model, make_vec_env("Corridor-v0", env_kwargs=dict(length=20)), 2)[0]

    demo, env = collect_episode(CorridorEnv(20), [2] * 20, 0), make_vec_env("Corridor-v0", 4, env_kwargs=dict(length=20))
    assert get_mean_return(make_small_model(env, algorithm).learn(1000)) == 0
    assert get_mean_return(train_model(pg.VecPGfDCPlus(env, demos=demo), 1000, algorithm)) == 1


@pytest.mark.slow
def test_plus_generalizes_across_levels():
    """One demonstration suffices for procedurally generated levels."""
    task = "MiniGrid-KeyCorridorS3R3-v0"
    env = pg.VecPGfDCPlus(make_vec_env(lambda: make_env(task), 20, seed=0), demos=task)
    model = PPO(pg.RoutePolicy, env, n_steps=25, batch_size=250, n_epochs=4, learning_rate=0.002, gamma=0.97, seed=0)
    model.learn(20_000, pg.IntrinsicRewardCallback())
    assert evaluate_policy(model, model.env, 20, deterministic=False)[0] > 0.75


def test_pretraining_rescales_small_inputs():
    """A stock MlpPolicy learns from MountainCar's velocity, despite its small scale."""
    (demo,), env = pg.load_demonstrations("MountainCar-v0"), make_vec_env("MountainCar-v0", 2)
    model = PPO("MlpPolicy", pg.VecPGfDCPlus(env, demos=demo), n_steps=32, learning_rate=0, seed=0)
    model.learn(1, pg.IntrinsicRewardCallback())
    assert (model.predict(demo.obs[:-1], deterministic=True)[0] == demo.acts).mean() > 0.97


@pytest.mark.parametrize("demonstrator", ["solver", "clumsy", "random"])
@pytest.mark.parametrize("task", ["GridWorld", "FourRoomMaze", "KeyWorld", "DoorKey-6x6-v0", "MultiRoom-N6-v0"])
def test_cloning_detects_random_demonstrator(task, demonstrator):
    """Only random actions are classified as random."""
    space = make_env(f"MiniGrid-{task}").action_space
    for seed in range(4):
        assert is_random_demonstration(
            episodes_to_transitions([record_demonstration(demonstrator, f"MiniGrid-{task}", seed)]), space
        ) == (demonstrator == "random")


def test_plus_demos_of_different_lengths(short_pretraining):
    """All steps and episode ends reach the rewards."""
    demos = [collect_random_episode(RandomObservationEnv(), 1 + seed % 5, seed) for seed in range(30)]
    env = pg.VecPGfDCPlus(make_test_vec_env(RandomObservationEnv), demos=demos)
    train_model(env)
    assert (len(env.trainer.task.demos), env.trainer.task.demos.dones.sum()) == (90, 30)


def test_milestones_rare_event_in_noise():
    """An event in one of 201 features is detected although the others are noise."""
    rng, space = np.random.default_rng(0), spaces.Box(-1, 1, (201,))
    obs = np.c_[rng.uniform(-1, 1, (401, 200)), np.arange(401) > 300].astype(np.float32)
    obs[301, :200] = obs[300, :200]
    demo = make_transitions(obs[:-1], np.zeros(400, int), obs[1:], done=np.arange(400) == 399)
    reward = setup_reward(Milestones(), space, demo)
    for step in [*range(200)] * 5:
        reward.score(demo[step : step + 1])
    assert reward.score(demo[300:301])[0] > 0


@pytest.mark.parametrize("high", [3, 255])
def test_novelty_large_categorical_grid(high):
    """A change of one cell is novel, whatever bounds the space declares."""
    grids, reward = (
        np.eye(1600, dtype=np.uint8).reshape(-1, 40, 40),
        setup_reward(pg.Novelty(), spaces.Box(0, high, (40, 40), np.uint8)),
    )
    assert [reward.score(make_transitions(grids[:1], [0], grids[[cell]]))[0] for cell in (1, 2, 41, 2)] == [1, 1, 1, 0]


def test_effects_bonus_values():
    """A rare effect is rewarded once per distinct change in an episode, and less as it becomes frequent."""
    reward = setup_reward(pg.Effects(), spaces.Box(0, 250, (1,), np.uint8))

    def score(before, action, after, done=False):
        return reward.score(make_transitions(np.uint8([[before]]), [action], np.uint8([[after]]), done))[0]

    for position in range(200):
        assert score(position, 0, position + 1) == 0 and score(position + 1, 1, position + 1, done=position == 199) == 0
    assert score(0, 1, 1) == pytest.approx(np.log(0.25 * 202 / 2))
    assert score(1, 1, 2) == 0
    assert score(2, 1, 9) == pytest.approx(np.log(0.25 * 204 / 4) / 2**0.5)
    assert score(9, 1, 0, done=True) == 0
    assert score(0, 1, 1) == pytest.approx(np.log(0.25 * 206 / 6))


@pytest.mark.parametrize("seed", range(3))
def test_novelty_ignores_noise(seed):
    """Features that are pure noise do not make an observation novel."""
    reward, rng = setup_reward(pg.Novelty(), spaces.Box(-1, 1, (9,))), np.random.default_rng(seed)
    obs = rng.uniform(-1, 1, (4001, 1, 9)).astype(np.float32)
    obs[:, 0, 4] = np.sin(np.arange(4001) / 10)
    scores = [reward.score(make_transitions(obs[step], [0], obs[step + 1], step == 2999))[0] for step in range(4000)]
    assert sum(scores[3000:]) == 16  # The sine passes 17 bins, and starts in one of them.


def test_self_imitation_sparse_reward_segments():
    """The steps before a sparse reward are stored, and those after the last one are not."""

    class DelayedRewardEnv(RandomObservationEnv):
        episodes = 0

        def step(self, action):
            self.step_count += 1
            self.episodes += self.step_count == 60
            return (
                np.float32([self.step_count / 60, 0, 0]),
                self.episodes * (self.step_count == 30),
                self.step_count == 60,
                False,
                {},
            )

    train_model(env := pg.VecPGfDCPlus(make_test_vec_env(DelayedRewardEnv, 1)), 200)
    storage = env.trainer.hooks["cloning"].self_imitation_buffer.storage
    stored_steps = storage.columns[0][: len(storage)].reshape(-1, 3)[:, 0] * 60
    assert len(storage) == 60
    assert stored_steps[1:30] == pytest.approx(range(1, 30))
