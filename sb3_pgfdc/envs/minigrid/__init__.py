"""MiniGrid support: the paper's tasks, a compiled observation, a solver, and the route and map policies."""

import gymnasium as gym

TASKS = ("GridWorld", "KeyWorld", "FourRoomMaze", "RandomKeyWorld")

for _task in TASKS:
    # RL Zoo evaluates stochastically only if the entry point contains "minigrid". Deterministic policies get stuck in loops.
    gym.register(f"MiniGrid-{_task}", entry_point=f"sb3_pgfdc.envs.minigrid.tasks:{_task}")
