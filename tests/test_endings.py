"""With default arguments, no bonus favors failing early or delaying success."""

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.envs.minigrid.solver import solve_episode
from tests.utils import CorridorEnv, make_small_model, train_model

DEFAULT_WRAPPERS = {
    "discriminator": pg.VecDiscriminator,
    "milestones": pg.VecMilestones,
    "pgfdc": pg.VecPGfDC,
    "plus": pg.VecPGfDCPlus,
    "icm": lambda venv, demos: pg.VecICM(venv),
    "crw": lambda venv, demos: pg.VecCRW(venv),
    "rnd": lambda venv, demos: pg.VecRND(venv),
    "novelty": lambda venv, demos: pg.VecEpisodicNovelty(venv),
}


def compute_plan_returns(wrap, env_id, plans, gamma=0.99, **kwargs):
    """Compute the discounted return of each plan, with bonuses. Its last action repeats until the end."""
    env = wrap(make_vec_env(lambda: make_env(env_id, **kwargs), len(plans)))
    model, values, is_running = make_small_model(env, gamma=0.99), np.zeros(len(plans)), np.ones(len(plans), bool)

    model.learn(0, pg.IntrinsicRewardCallback(score_rollouts=False))
    for sub_env in env.unwrapped.envs:
        env.raw_obs[:] = sub_env.reset(seed=0)[0]
    env.trainer.phase_tracker.start_rollout(None)  # The plans replace the algorithm's rollout loop.
    for step in range(400):
        if not is_running.any():
            break
        _, rewards, dones, _ = env.step(np.array([plan[min(step, len(plan) - 1)] for plan in plans]))
        values += gamma**step * rewards * is_running
        is_running &= ~dones
    return values


@pytest.mark.parametrize("name", DEFAULT_WRAPPERS)
def test_termination_bias_on_lava(name):
    """Success has a higher value than waiting, and waiting at least that of stepping into lava."""
    task = "MiniGrid-LavaGapS5-v0"
    solution = solve_episode(make_env(task), 0)
    demo, plans = collect_episode(make_env(task), solution, 0), [solution, [0], [2]]
    assert collect_episode(make_env(task), [2], 0).terminal
    success_value, waiting_value, failure_value = compute_plan_returns(
        lambda venv: DEFAULT_WRAPPERS[name](venv, demos=demo), task, plans
    )
    assert success_value > waiting_value >= failure_value


def test_termination_bias_of_log_d():
    """The paper's negative reward, without the correction, favors failing early."""
    demo = collect_episode(CorridorEnv(), [2, 2, 2], 0)
    waiting_value, failure_value = compute_plan_returns(
        lambda v: pg.VecDiscriminator(v, demo, nonnegative=False, safe_endings=False), "Corridor-v0", [[1], [0]]
    )
    assert failure_value > waiting_value


@pytest.mark.parametrize("name", DEFAULT_WRAPPERS)
def test_termination_bias_with_step_cost(name):
    """Where each step has a cost, delaying the goal lowers the value."""
    task = dict(lava=False, step_reward=-0.001, goal_reward=-0.001)
    demo, plans = collect_episode(CorridorEnv(**task), [2, 2, 2], 0), [[2], [2, 2, *[1] * 30, 2], [2, 2, 1]]
    early, late, never = compute_plan_returns(
        lambda venv: DEFAULT_WRAPPERS[name](venv, demos=demo), "Corridor-v0", plans, **task
    )
    assert early > max(late, never)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("weight", "safe_endings", "reaches_goal"), [(1, True, True), (-1, True, True), (1, False, False), (-1, False, False)]
)
def test_termination_bias_in_ppo(weight, safe_endings, reaches_goal):
    """Under a large constant bonus of either sign, PPO reaches the goal only with the correction."""
    task = dict(length=2, lava=weight < 0, goal_reward=0.5 if weight < 0 else 5)
    env = pg.VecConstant(make_vec_env("Corridor-v0", 16, env_kwargs=task), weight=weight, safe_endings=safe_endings)
    model = train_model(env, 4000, batch_size=128, n_epochs=4, learning_rate=0.01, gamma=0.9)
    _, lengths = evaluate_policy(model, env, 16, return_episode_rewards=True)
    assert (lengths == [2] * 16) == reaches_goal
