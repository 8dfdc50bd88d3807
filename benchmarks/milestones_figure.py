"""``python -m benchmarks.milestones_figure`` plots the milestone reward of each step of a demonstration."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from minigrid.core.actions import Actions
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from benchmarks.demonstrations import FIRST_DEMO_SEED, record_demonstration
from benchmarks.jobs import DEFAULT_RUNNER, PROJECT_DIRECTORY, make_job_config
from benchmarks.training import train_zoo_entry
from sb3_pgfdc import VecPGfDCPlus
from sb3_pgfdc.demos.episode import episodes_to_transitions
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.jobs import Job

ENV_ID = "MiniGrid-KeyCorridorS4R3-v0"
TRAINING_STEPS = 20_000
FRAME_COUNT = 5


def main() -> None:
    config = make_job_config({"config": "pgfdc_plus.yml"}, ENV_ID, TRAINING_STEPS)
    with TemporaryDirectory() as directory:
        run = train_zoo_entry(
            Job("PGfDC+", ENV_ID, 0, DEFAULT_RUNNER, "ppo", config, "solver"), Path(directory), evaluate=False
        )
    wrapper: Any = unwrap_vec_wrapper(run.model.get_env(), VecPGfDCPlus)  # type: ignore[arg-type]
    milestones = wrapper.rewards[0]
    demo = episodes_to_transitions([record_demonstration("solver", ENV_ID, 0)])

    env = make_env(ENV_ID, render_mode="rgb_array")
    env.reset(seed=FIRST_DEMO_SEED)
    milestones.reset()
    frames, bonus_fractions = [], []
    for step, action in enumerate(demo.acts):
        milestones.score(demo[np.full(wrapper.num_envs, step)])
        env.step(action)
        bonus_fractions.append(milestones.latest_scores[0])
        frames.append(env.render())

    figure = Figure((10, 4.4), layout="constrained")
    subplots = figure.subplot_mosaic([[str(index) for index in range(FRAME_COUNT)], ["bars"] * FRAME_COUNT])
    subplots["bars"].bar(range(1, len(bonus_fractions) + 1), bonus_fractions)
    subplots["bars"].set(xlabel="step of the demonstration", ylabel="fraction of the bonus")
    for index, step in enumerate(np.sort(np.argsort(bonus_fractions)[-FRAME_COUNT:])):
        subplots[str(index)].imshow(frames[step])
        subplots[str(index)].set(title=f"{step + 1}: {Actions(demo.acts[step]).name}", xticks=[], yticks=[])
    figure.savefig(PROJECT_DIRECTORY / "docs" / "milestones.png", dpi=80)


if __name__ == "__main__":
    main()
