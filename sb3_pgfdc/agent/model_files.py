"""Locating and reading a saved model and its ``VecNormalize`` statistics. Both contain pickles, so they must be trusted."""

import os
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pgfdc.agent.inference import get_shapes
from sb3_pgfdc.agent.metadata import METADATA_ATTRIBUTE
from sb3_pgfdc.agent.wrapper_state import WrapperState
from sb3_pgfdc.common.sb3_compat import get_saved_last_obs
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs

# Model attributes: (num_timesteps, pickled VecNormalize), and the pickled ``WrapperState`` of the first training env.
VEC_NORMALIZE_ATTRIBUTE = "saved_vec_normalize"
WRAPPER_STATE_ATTRIBUTE = "env_wrapper_state"
# The names in SB3's examples, which do not say which model in the directory they belong to.
SHARED_STATISTICS_NAMES = ("vecnormalize.pkl", "vec_normalize.pkl")
POLICY_PACKAGES = ("stable_baselines3", "sb3_contrib", "sb3_pgfdc")


class _EmptyOptimizer(th.optim.Optimizer):
    """For a policy that only acts. Adding parameters to an optimizer imports torch's compiler, which takes over a second."""

    def __init__(self, parameters: Any, **defaults: Any) -> None:
        super().__init__(parameters, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        pass


def find_model_path(path: str | os.PathLike) -> Path:
    """
    Return the zip that ``path`` refers to.

    :param path: A zip, with or without its suffix, or a directory that contains one run. For a run that was killed
        before it saved its final model, the result is its latest checkpoint.
    """
    path = Path(path).expanduser()
    model_path = _find_run_model(path) if path.is_dir() else path if path.is_file() else Path(f"{path}.zip")
    if not model_path.is_file():
        raise FileNotFoundError(f"There is no model at {path}. Pass a run directory, or the .zip that model.save wrote.")
    if not zipfile.is_zipfile(model_path) or not _contains_model(model_path):
        raise ValueError(f"{model_path} is not an SB3 model. Pass the .zip that model.save wrote.")
    return model_path


def _contains_model(zip_path: Path) -> bool:
    with zipfile.ZipFile(zip_path) as archive:
        return {"data", "policy.pth"} <= set(archive.namelist())


def _find_run_model(directory: Path) -> Path:
    settings_directories = {path.parent.parent: path.parent for path in sorted(directory.rglob("args.yml"))}
    if len(settings_directories) != 1:
        hint = f"Pass one, such as {max(settings_directories)}." if settings_directories else "Pass a run directory or a zip."
        raise ValueError(f"{directory} contains {len(settings_directories)} runs. {hint}")
    ((run_directory, settings_directory),) = settings_directories.items()
    final_path = run_directory / f"{settings_directory.name}.zip"
    if final_path.is_file():
        return final_path
    checkpoints = filter(zipfile.is_zipfile, run_directory.glob("*.zip"))
    return max(checkpoints, key=lambda checkpoint: checkpoint.stat().st_mtime_ns, default=final_path)


def read_model(model_path: Path) -> tuple[dict[str, Any], BasePolicy, VecNormalize | None]:
    """
    Load a policy without its algorithm and its optimizers, and so without allocating a replay buffer.

    :param model_path: A result of ``find_model_path``
    :return: The model's attributes, its policy, and the ``VecNormalize`` that it was trained under
    """
    data, params, _ = load_from_zip_file(model_path, device="cpu")
    assert data is not None
    policy_kwargs = ({"use_sde": True} if data.get("use_sde") else {}) | data["policy_kwargs"]
    # A custom policy may not take `optimizer_class`.
    is_library_policy = data["policy_class"].__module__.partition(".")[0] in POLICY_PACKAGES
    overrides = {"optimizer_class": _EmptyOptimizer} if is_library_policy else {}
    with th.random.fork_rng(devices=[]):
        policy = data["policy_class"](
            data["observation_space"], data["action_space"], lambda _: 0.0, **policy_kwargs | overrides
        )
    if is_library_policy:
        policy.optimizer_class = policy_kwargs.get("optimizer_class", th.optim.Adam)  # policy.save() stores it.
    policy.load_state_dict(params["policy"])
    return data, policy, _load_vec_normalize(model_path, data)


def get_saved_wrapper_state(data: Mapping[str, Any]) -> WrapperState:
    """Return the state of the Gymnasium wrappers that is stored in the model attributes ``data``."""
    return pickle.loads(data[WRAPPER_STATE_ATTRIBUTE]) if WRAPPER_STATE_ATTRIBUTE in data else {}


def _load_vec_normalize(model_path: Path, data: Mapping[str, Any]) -> VecNormalize | None:
    saved_timesteps, saved_bytes = data.get(VEC_NORMALIZE_ATTRIBUTE, (None, b""))
    if saved_timesteps == data["num_timesteps"]:
        return pickle.loads(saved_bytes)
    last_obs, last_original_obs = get_saved_last_obs(data)
    if data["num_timesteps"] and last_original_obs is None:
        return None  # SB3 stores an original observation whenever it trains under VecNormalize.

    # The paths that CheckpointCallback and RL Zoo use identify the model.
    checkpoint_name = re.sub(r"(\d+_steps)$", r"vecnormalize_\1", model_path.stem)
    names = [*({checkpoint_name} - {model_path.stem}), f"{model_path.stem}_vecnormalize"]
    paths = [model_path.with_name(f"{name}.pkl") for name in names]
    paths += [args_path.with_name("vecnormalize.pkl") for args_path in sorted(model_path.parent.glob("*/args.yml"))]
    if path := next(filter(Path.is_file, paths), None):
        return pickle.loads(path.read_bytes())

    shared_paths = filter(Path.is_file, map(model_path.with_name, SHARED_STATISTICS_NAMES))
    candidates: dict[Path, VecNormalize] = {path: pickle.loads(path.read_bytes()) for path in shared_paths}
    for vec_normalize in candidates.values():
        if _produced_last_obs(vec_normalize, last_obs):
            return vec_normalize
    if not candidates or METADATA_ATTRIBUTE in data:
        return None
    path, vec_normalize = next(iter(candidates.items()))
    if "replay_buffer_class" in data and _is_closer_without_statistics(vec_normalize, last_obs, last_original_obs):
        return None
    _check_unconfirmed_statistics(path, vec_normalize, model_path, data["num_timesteps"])
    return vec_normalize


def _is_closer_without_statistics(vec_normalize: VecNormalize, last_obs: Obs, original_obs: Obs) -> bool:
    """
    Return whether an off-policy model was evidently trained on raw observations.

    Its original observation is the raw form of its last one under ``VecNormalize``, and otherwise the previous one.
    """
    if last_obs is None or map_obs(np.shape, last_obs) != map_obs(np.shape, original_obs):
        return False
    if map_obs(lambda array: array.shape[1:], last_obs) != get_shapes(vec_normalize.observation_space):
        return False
    raw_distance, normalized_distance = (
        sum(get_leaves(map_obs(lambda first, second: np.abs(first.astype(float) - second).sum(), last_obs, obs)))
        for obs in (original_obs, vec_normalize.normalize_obs(original_obs))
    )
    return bool(raw_distance < normalized_distance)


def _produced_last_obs(vec_normalize: VecNormalize, last_obs: Obs) -> bool:
    """Return whether the statistics were saved at the same step of the same run as the model's last observation."""
    original_obs = getattr(vec_normalize, "old_obs", None)
    return original_obs is not None and _contains_values(last_obs, vec_normalize.normalize_obs(original_obs))


def _contains_values(container: Obs, obs: Obs) -> bool:
    """Compare values and not positions, since frame stacking and transposing may lie between the two."""
    if container is None or obs is None:
        return False
    values = np.concatenate([array.ravel() for array in get_leaves(container)]).astype(np.float32)
    return all(np.isin(array.astype(np.float32), values).all() for array in get_leaves(obs))


def _check_unconfirmed_statistics(path: Path, vec_normalize: VecNormalize, model_path: Path, num_timesteps: int) -> None:
    hint = f"Name the model's own statistics {model_path.stem}_vecnormalize.pkl."
    sample_count = (
        min((rms.count for rms in get_leaves(vec_normalize.obs_rms)), default=0) if vec_normalize.norm_obs else np.inf
    )
    if sample_count < num_timesteps:
        raise ValueError(
            f"{path} belongs to another model: it covers {sample_count:.0f} observations, and {model_path} was trained for "
            f"{num_timesteps} steps. {hint}"
        )
    if num_timesteps:
        warnings.warn(f"Using {path}, which was not saved at the same step as {model_path}. {hint}", stacklevel=2)


def requires_vec_normalize(data: Mapping[str, Any], observation_space: spaces.Space) -> bool:
    """
    Return whether a model's last observations show that they were normalized outside its policy.

    :param data: The model's attributes
    :param observation_space: The space of the raw observations
    """
    last_obs, original_obs = get_saved_last_obs(data)
    if original_obs is None or (last_obs is not None and not any(array.dtype.kind == "f" for array in get_leaves(last_obs))):
        return False
    if "replay_buffer_class" not in data:
        return True
    # An off-policy model stores an original observation without VecNormalize too.
    if not (isinstance(observation_space, spaces.Box) and isinstance(last_obs, np.ndarray)):
        return False
    is_out_of_bounds = last_obs.shape[1:] == observation_space.shape and not all(map(observation_space.contains, last_obs))
    return bool(last_obs.dtype != original_obs.dtype or is_out_of_bounds)
