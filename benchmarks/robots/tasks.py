"""The environment, the demonstrator and the success criterion of each continuous-control task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from sb3_pgfdc.common.success import read_success_flag
from sb3_pgfdc.envs.make import make_env

META_WORLD_PREFIX = "SparseMetaWorld-"
SHUFFLED_PREFIX = "Shuffled-"
SHUFFLE_WRAPPER = "benchmarks.robots.shuffle.ShuffleElements"
SIMPLE_ENV_IDS = ("PlanarArm-v0", "DifferentialDrive-v0", "Cart-v0", "CartSplitAxes-v0", "CartMixedScale-v0")
KITCHEN_SUBTASKS = ["microwave", "kettle", "light switch", "slide cabinet"]


def is_flag_set(info: dict[str, Any]) -> bool:
    flag = read_success_flag(info)
    if flag is None:
        raise ValueError(f"The environment reports no success flag, got the info keys {list(info)}. Set RobotTask.is_success.")
    return flag


def is_kitchen_complete(info: dict[str, Any]) -> bool:
    # The environment clears info["episode_task_completions"] in place when a VecEnv resets it, but copies this list.
    return not info["tasks_to_complete"]


@dataclass(frozen=True)
class RobotTask:
    """
    A continuous-control task of the benchmark.

    :param env_id: Environment id, as ``sb3-pgfdc train`` takes it
    :param env_kwargs: Arguments of the environment
    :param wrappers: Dotted names of the wrappers that are part of the task
    :param expert_file: File in the data directory with the weights of a published policy that demonstrates the task
    :param recording_file: File in the data directory with a person's demonstration, as a template for ``seed``
    :param is_success: Reads success from the ``info`` of a step
    """

    env_id: str
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[str, ...] = ()
    expert_file: str | None = None
    recording_file: str | None = None
    is_success: Callable[[dict[str, Any]], bool] = is_flag_set

    @property
    def demonstrator(self) -> str:
        return "person" if self.recording_file else "DAPG's policy" if self.expert_file else "script"

    @property
    def requires_data(self) -> bool:
        return bool(self.recording_file or self.expert_file)

    def make_env(self) -> gym.Env:
        return make_env(self.env_id, self.wrappers, **self.env_kwargs)


PUBLISHED_DATA_TASKS = {
    **{
        f"AdroitHand{name}Sparse-v1": RobotTask(f"AdroitHand{name}Sparse-v1", expert_file=f"{name.lower()}_expert.npz")
        for name in ("Door", "Hammer", "Pen", "Relocate")
    },
    "AdroitHandDoorSparse-v1-300-steps": RobotTask(
        "AdroitHandDoorSparse-v1", {"max_episode_steps": 300}, recording_file="door_human_{seed}.npz"
    ),
    "FrankaKitchen-v1": RobotTask(
        "FrankaKitchen-v1",
        {"tasks_to_complete": KITCHEN_SUBTASKS},
        recording_file="kitchen_human_{seed}.npz",
        is_success=is_kitchen_complete,
    ),
}


def get_robot_task(task_name: str) -> RobotTask:
    """Return the task for a key of ``PUBLISHED_DATA_TASKS``, or for an environment id with an optional ``SHUFFLED_PREFIX``."""
    if task_name in PUBLISHED_DATA_TASKS:
        return PUBLISHED_DATA_TASKS[task_name]
    env_id = task_name.removeprefix(SHUFFLED_PREFIX)
    env_kwargs = {"continuing_task": False} if env_id.startswith("PointMaze") else {}
    if env_id in SIMPLE_ENV_IDS:
        env_id = f"benchmarks.robots.simple_envs:{env_id}"
    elif env_id.startswith(META_WORLD_PREFIX):
        env_id = f"benchmarks.robots.envs:{env_id}"
    return RobotTask(env_id, env_kwargs, (SHUFFLE_WRAPPER,) if task_name.startswith(SHUFFLED_PREFIX) else ())
