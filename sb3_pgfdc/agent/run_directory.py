"""The files of a run. Each is written atomically, at the path where RL Zoo's scripts expect it."""

import shlex
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.evaluation import Evaluation
from sb3_pgfdc.agent.user_modules import copy_user_modules
from sb3_pgfdc.common.files import atomic_write
from sb3_pgfdc.demos.formats.npz import save_demonstrations

DEMOS_FILE = "demonstrations.npz"
BEST_MODEL_FILE = "best_model.zip"
EVALUATIONS_FILE = "evaluations.npz"


class _TuplesAsListsDumper(yaml.Dumper):
    """RL Zoo reads the file of ``-conf`` with ``yaml.safe_load``, which has no tuples."""


_TuplesAsListsDumper.add_representer(tuple, yaml.Dumper.represent_list)


@dataclass(frozen=True)
class RunDirectory:
    """
    The directory ``LOG_DIRECTORY/ALGO/ENV_N``.

    :param path: The directory
    :param env_name: The env's id, with dashes for slashes
    """

    path: Path
    env_name: str

    @classmethod
    def create_next(cls, log_directory: str | Path, config: RunConfig, suffix: str = "") -> RunDirectory:
        """
        Create the directory with the next free number. ``mkdir`` is atomic, so concurrent runs never share one.

        :param log_directory: The parent of the algorithms' directories
        :param config: The resolved config
        :param suffix: Text to append to the name
        """
        parent, env_name = Path(log_directory, str(config.algo)).expanduser(), str(config.env_name).replace("/", "-")
        parent.mkdir(parents=True, exist_ok=True)
        numbers = [path.name.removeprefix(f"{env_name}_") for path in parent.iterdir() if path.name.startswith(f"{env_name}_")]
        for number in count(1 + max((int(number) for number in numbers if number.isdecimal()), default=0)):
            path = parent / f"{env_name}_{number}{suffix}"
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
        return cls(path, env_name)

    @property
    def model_path(self) -> Path:
        return self.path / f"{self.env_name}.zip"

    @property
    def settings_directory(self) -> Path:
        return self.path / self.env_name

    def save_settings(self, config: RunConfig) -> None:
        """Write the demonstrations, the user's modules, and the files from which RL Zoo recreates the env and the run."""
        self.settings_directory.mkdir(exist_ok=True)
        copy_user_modules(config, self.path)
        conf_path = self.settings_directory.absolute() / "hyperparams.yml"
        entry = write_zoo_config(config, conf_path)
        args: dict[str, Any] = dict(
            algo=config.algo, env=config.env_name, env_kwargs=config.env_kwargs or None, seed=config.seed
        )
        args |= dict(gym_packages=list(config.gym_packages), n_timesteps=config.n_timesteps, conf_file=str(conf_path))
        args["eval_env_kwargs"] = config.env_kwargs | config.eval_env_kwargs if config.eval_env_kwargs else None
        files = {"config.yml": yaml.dump(entry), "command.txt": shlex.join(sys.orig_argv), "args.yml": yaml.dump(args)}
        for name, text in files.items():
            with atomic_write(self.settings_directory / name) as temporary_path:
                temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")

    def save_model(self, model: BaseAlgorithm, file_name: str | None = None) -> None:
        """
        Write a zip, and the ``VecNormalize`` statistics that RL Zoo's ``enjoy`` requires.

        :param model: The model
        :param file_name: Name of the zip. ``None`` is that of ``model_path``.
        """
        with atomic_write(self.path / file_name if file_name else self.model_path) as temporary_path:
            model.save(temporary_path)
        if (vec_normalize := model.get_vec_normalize_env()) is not None:
            with atomic_write(self.settings_directory / "vecnormalize.pkl") as temporary_path:
                vec_normalize.save(str(temporary_path))

    def save_evaluations(self, curve: Mapping[int, Evaluation], training_points: Collection[int] = ()) -> None:
        """
        Write the learning curve in the format of SB3's ``EvalCallback``, with two more arrays that describe its rows.

        That format requires rows of one length, so a shorter row repeats its first ``episode_counts`` entries.
        ``is_training`` marks the rows of training episodes.

        :param curve: The episodes of each row, by step count
        :param training_points: The keys of ``curve`` whose episodes are training episodes
        """
        rows, episode_counts = curve.values(), [len(row.outcomes) for row in curve.values()]
        columns: dict[str, list[Any]] = dict(results=[row.returns for row in rows], ep_lengths=[row.lengths for row in rows])
        if all(row.successes is not None for row in rows):
            columns["successes"] = [row.successes for row in rows]
        arrays: dict[str, Any] = {key: [np.resize(row, max(episode_counts)) for row in columns[key]] for key in columns}
        arrays |= dict(episode_counts=episode_counts, is_training=[step in training_points for step in curve])
        with atomic_write(self.path / EVALUATIONS_FILE) as temporary_path:
            np.savez(temporary_path, timesteps=list(curve), **arrays)


def write_zoo_config(config: RunConfig, path: Path) -> dict[str, Any]:
    """
    Write a file for the ``-conf`` option of ``rl_zoo3.train``, and the demonstrations beside it.

    :param config: The resolved config
    :param path: An absolute path for the YAML file
    :return: The file's entry
    """
    demo_paths = [str(save_demonstrations(path.with_name(DEMOS_FILE), config.episodes))] if config.episodes else None
    entry = config.get_zoo_entry(demo_paths) | {"n_timesteps": config.n_timesteps}
    entry["env_wrapper"] = [*config.get_wrappers(), *([] if config.policy_wrappers else ["sb3_pgfdc.adapt"])]
    entry |= {"env_kwargs": config.env_kwargs} if config.env_kwargs else {}
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(yaml.dump({config.env_name: entry}, Dumper=_TuplesAsListsDumper), encoding="utf-8")
    return entry


def find_saved_demos(model_path: Path) -> Path | None:
    """Return the copy of the demonstrations in the run directory that contains ``model_path``."""
    paths = (args_path.with_name(DEMOS_FILE) for args_path in model_path.parent.glob("*/args.yml"))
    return next(filter(Path.is_file, paths), None)


def load_curve_returns(model_path: Path, max_timesteps: int) -> list[np.ndarray]:
    """
    Return the episode returns of each point of the run's learning curve up to ``max_timesteps``.

    Training episodes include exploration, so they are not comparable with evaluations. If they give two points or more,
    only those are returned.
    """
    path = model_path.with_name(EVALUATIONS_FILE)
    if not path.is_file():
        return []
    with np.load(path) as arrays:
        results, is_included = arrays["results"], arrays["timesteps"] <= max_timesteps
        counts = arrays.get("episode_counts", [None] * len(results))
        is_training = arrays.get("is_training", np.zeros(len(results), bool))
    is_included &= is_training if (is_training & is_included).sum() >= 2 else ~is_training
    return [results[index, : counts[index]] for index in np.flatnonzero(is_included)]
