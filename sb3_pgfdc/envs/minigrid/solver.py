"""
A planner that generates demonstrations for MiniGrid tasks. Unlike the learning methods, it reads the full grid.

A plan is a sequence of macro-actions, such as "pick up this object", each along a shortest path. Plans are executed in the
env itself and tested by their reward, so the planner needs no model of the task's objective.
"""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from minigrid.core.actions import Actions
from minigrid.core.world_object import Wall
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel
from minigrid.minigrid_env import MiniGridEnv
from minigrid.utils.baby_ai_bot import BabyAIBot, DisappearedBoxError

from sb3_pgfdc.envs.minigrid.tasks import get_available_actions

Cell = tuple[int, int]
Pose = tuple[int, int, int]
Plan = tuple[Actions, ...]
MacroAction = tuple[str, Cell]

DIRECTION_VECTORS = ((1, 0), (0, 1), (-1, 0), (0, -1))
QUICK_SEARCH_PLANS, FULL_SEARCH_PLANS = 1000, 20_000
MAX_DROP_POSITIONS = 6


@dataclass(frozen=True)
class SearchConfig:
    """
    Settings of one search. By default it expands the shortest plan first.

    :param max_plans: Maximum number of plans to generate
    :param greedy: Whether to search depth first, for tasks with too many macro-actions to try every order
    :param exhaustive: Whether to include the macro-actions that few tasks require
    """

    max_plans: int
    greedy: bool = False
    exhaustive: bool = False


SEARCH_CONFIGS = (
    SearchConfig(QUICK_SEARCH_PLANS),
    SearchConfig(QUICK_SEARCH_PLANS, greedy=True),
    SearchConfig(FULL_SEARCH_PLANS, exhaustive=True),
)


class EpisodeEnd(NamedTuple):
    step_count: int
    is_success: bool


def solve_episode(env: gym.Env, seed: int) -> list[int]:
    """Plan actions that end with a positive reward after ``env.reset(seed=seed)`` in a MiniGrid env."""
    actions = _run_babyai_bot(env, seed) if isinstance(env.unwrapped, RoomGridLevel) else None
    for config in SEARCH_CONFIGS:
        actions = actions or _search_plans(env, seed, (), config)
    if actions is None:
        raise ValueError(f"The solver found no solution for {env.unwrapped} with seed={seed}. Record from the keyboard.")
    cue_plan = _plan_cue_visit(env, seed, actions)
    return (cue_plan and _search_plans(env, seed, cue_plan, SearchConfig(FULL_SEARCH_PLANS))) or actions


def _run_babyai_bot(env: gym.Env, seed: int) -> list[int] | None:
    """Return the actions of BabyAI's own bot, or ``None`` if it fails an assertion or exceeds the time limit."""
    env.reset(seed=seed)
    bot, actions = BabyAIBot(env), []
    with suppress(AssertionError, DisappearedBoxError):
        while True:
            actions.append(int(bot.replan()))
            _, reward, terminated, truncated, _ = env.step(actions[-1])
            if terminated or truncated:
                return actions if float(reward) > 0 else None
    return None


def _search_plans(env: gym.Env, seed: int, prefix: Plan, config: SearchConfig) -> list[int] | None:
    """Run a best-first search over sequences of macro-actions that follow ``prefix``."""
    grid_env: Any = env.unwrapped
    available_actions, tie_breaker = get_available_actions(grid_env), count()
    queue: list[tuple[tuple, int, Plan, frozenset[MacroAction]]] = [((), next(tie_breaker), prefix, frozenset())]
    visited: set[tuple[frozenset[MacroAction], MacroAction]] = set()
    while queue and len(visited) < config.max_plans:
        _, _, plan, completed = heapq.heappop(queue)
        actions = [available_actions.index(action) for action in plan]
        episode_end = _replay_actions(env, seed, actions)
        if episode_end is not None:
            if episode_end.is_success:
                return actions[: episode_end.step_count]
            continue
        for macro_action, suffix in _iter_macro_actions(grid_env, config):
            is_new = macro_action not in completed and (completed, macro_action) not in visited
            if is_new and set(suffix) <= set(available_actions):
                visited.add((completed, macro_action))
                depth_priority = (-len(completed), macro_action[0] != "toggle") if config.greedy else ()
                priority = (*depth_priority, len(plan) + len(suffix))
                heapq.heappush(queue, (priority, next(tie_breaker), plan + suffix, completed | {macro_action}))
    return None


def _plan_cue_visit(env: gym.Env, seed: int, solution: list[int]) -> Plan:
    """
    Plan a path that brings the cue of a memory task into view. Return an empty plan if the task has no cue.

    If ``solution`` ends at an object that the mission does not name, an identical object elsewhere is the cue.
    """
    grid_env: Any = env.unwrapped
    _replay_actions(env, seed, solution)
    target_cell = tuple(grid_env.front_pos)
    target = _get_object(grid_env, target_cell)
    if target is None or not target.can_pickup() or target.type in grid_env.mission or isinstance(grid_env, RoomGridLevel):
        return ()
    env.reset(seed=seed)
    for cell, (_, plan) in _find_paths(grid_env, _get_agent_pose(grid_env)).items():
        candidate = _get_object(grid_env, cell)
        if cell != target_cell and candidate is not None and candidate.encode() == target.encode():
            for step_count, action in enumerate(plan):
                if grid_env.agent_sees(*cell):
                    return plan[:step_count]
                env.step(get_available_actions(grid_env).index(action))
            return plan
    return ()


def _replay_actions(env: gym.Env, seed: int, actions: list[int]) -> EpisodeEnd | None:
    """Reset ``env`` and execute ``actions``. Return ``None`` if the episode continues after them."""
    env.reset(seed=seed)
    for step_count, action in enumerate(actions, 1):
        _, reward, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            return EpisodeEnd(step_count, float(reward) > 0)
    return None


def _get_agent_pose(grid_env: MiniGridEnv) -> Pose:
    return int(grid_env.agent_pos[0]), int(grid_env.agent_pos[1]), int(grid_env.agent_dir)


def _get_front_cell(pose: Pose) -> Cell:
    x, y, direction = pose
    return x + DIRECTION_VECTORS[direction][0], y + DIRECTION_VECTORS[direction][1]


def _get_object(grid_env: MiniGridEnv, cell: Cell) -> Any:
    return grid_env.grid.get(*cell) if 0 <= cell[0] < grid_env.width and 0 <= cell[1] < grid_env.height else Wall()


def _is_locked(grid_env: MiniGridEnv, cell: Cell) -> bool:
    return getattr(_get_object(grid_env, cell), "is_locked", False)


def _find_paths(
    grid_env: MiniGridEnv, start_pose: Pose, prefix: Plan = (), blocked_cell: Cell | None = None
) -> dict[Cell, tuple[Pose, Plan]]:
    """
    Run Dijkstra's algorithm over poses, opening unlocked doors on the way.

    :return: For each cell that the agent can face, nearest first: the pose that faces it, and ``prefix`` extended to that pose
    """
    queue = [(len(prefix), start_pose, prefix)]
    visited: set[Pose] = set()
    paths: dict[Cell, tuple[Pose, Plan]] = {}
    while queue:
        _, pose, plan = heapq.heappop(queue)
        if pose in visited:
            continue
        visited.add(pose)
        (x, y, direction), cell = pose, _get_front_cell(pose)
        paths.setdefault(cell, (pose, plan))
        edges: list[tuple[Pose, Plan]] = [
            ((x, y, (direction - 1) % 4), (Actions.left,)),
            ((x, y, (direction + 1) % 4), (Actions.right,)),
        ]
        obstacle = _get_object(grid_env, cell)
        if cell != blocked_cell and (obstacle is None or (obstacle.can_overlap() and obstacle.type not in ("lava", "goal"))):
            edges.append(((*cell, direction), (Actions.forward,)))
        elif obstacle is not None and obstacle.type == "door" and not _is_locked(grid_env, cell):
            edges.append(((*cell, direction), (Actions.toggle, Actions.forward)))
        for next_pose, actions in edges:
            heapq.heappush(queue, (len(plan) + len(actions), next_pose, plan + actions))
    return paths


def _find_paths_after_drop(grid_env: MiniGridEnv, paths: dict[Cell, tuple[Pose, Plan]]) -> list[dict[Cell, tuple[Pose, Plan]]]:
    """For each of the nearest drop positions that block no locked door, find the paths after dropping the carried object."""
    drop_positions = (
        (cell, pose, plan)
        for cell, (pose, plan) in paths.items()
        if _get_object(grid_env, cell) is None
        and Actions.toggle not in plan
        and not any(_is_locked(grid_env, _get_front_cell((*cell, direction))) for direction in range(4))
    )
    return [
        _find_paths(grid_env, pose, (*plan, Actions.drop), blocked_cell=cell)
        for cell, pose, plan in islice(drop_positions, MAX_DROP_POSITIONS)
    ]


def _iter_macro_actions(grid_env: MiniGridEnv, config: SearchConfig) -> Iterator[tuple[MacroAction, Plan]]:
    """Yield each macro-action that is available in the current state, with its primitive actions."""
    paths, carried = _find_paths(grid_env, _get_agent_pose(grid_env)), grid_env.carrying
    locked_colors = {_get_object(grid_env, cell).color for cell in paths if _is_locked(grid_env, cell)}
    pickup_paths = [paths] if carried is None else _find_paths_after_drop(grid_env, paths)
    for cell, (_, plan) in paths.items():
        target = _get_object(grid_env, cell)
        if target is None or target.type in ("wall", "lava", "floor"):
            continue
        if target.type == "goal":
            yield ("enter", cell), (*plan, Actions.forward)
        pickup_plans = [candidates[cell][1] for candidates in pickup_paths if cell in candidates]
        was_dropped = target.cur_pos is not None and not np.array_equal(target.cur_pos, target.init_pos)
        is_unneeded_key = config.greedy and target.type == "key" and target.color not in locked_colors
        if target.can_pickup() and target.contains is None and pickup_plans and not was_dropped and not is_unneeded_key:
            yield ("pick up", cell), (*min(pickup_plans, key=len), Actions.pickup)
        has_key = carried is not None and (carried.type, carried.color) == ("key", target.color)
        if has_key if _is_locked(grid_env, cell) else target.contains is not None or config.exhaustive:
            yield ("toggle", cell), (*plan, Actions.toggle)
        if config.exhaustive:
            yield ("stop at", cell), (*plan, Actions.done)
