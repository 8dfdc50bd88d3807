"""Demonstrates the first room of Montezuma's Revenge, by breadth-first search over the emulator's states."""

from collections import deque
from typing import Any

from sb3_pgfdc import Episode
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.atari import FRAME_SKIP
from sb3_pgfdc.envs.make import make_env

FIRST_ROOM_SCORE = 400
# The four directions, a jump to each side, a jump in place, and no-op.
SEARCH_ACTIONS = (3, 4, 2, 5, 11, 12, 1, 0)
ACTION_REPEAT = 4
# Addresses in the console's RAM.
PLAYER_X, PLAYER_Y, SKULL_X, DEATH_TIMER = 42, 43, 47, 55


def record_first_room(env_id: str, seed: int) -> Episode:
    """Record the shortest path to the key and through a door, without sticky actions."""
    env = make_env(env_id, repeat_action_probability=0.0)
    env.reset(seed=seed)
    ale: Any = env.get_wrapper_attr("ale")
    initial_lives, ale_actions = ale.lives(), ale.getMinimalActionSet()
    visited_cells = set()
    queue: deque[tuple[Any, list[int], int]] = deque([(ale.cloneState(), [], 0)])
    while True:
        state, previous_actions, previous_score = queue.popleft()
        for action in SEARCH_ACTIONS:
            ale.restoreState(state)
            score = previous_score + sum(ale.act(ale_actions[action]) for _ in range(ACTION_REPEAT * FRAME_SKIP))
            actions = previous_actions + [action] * ACTION_REPEAT
            if score >= FIRST_ROOM_SCORE:
                return collect_episode(env, actions, seed)
            ram = ale.getRAM()
            cell = score, ram[PLAYER_X] // 4, ram[PLAYER_Y] // 4, ram[SKULL_X] // 16
            if ale.lives() == initial_lives and not ram[DEATH_TIMER] and cell not in visited_cells:
                visited_cells.add(cell)
                queue.append((ale.cloneState(), actions, score))
