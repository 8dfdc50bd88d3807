"""The config with which a saved model continues to train."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.metadata import AgentMetadata
from sb3_pgfdc.agent.model_files import read_model
from sb3_pgfdc.agent.run_directory import find_saved_demos

# For a zip that does not name its algorithm: the first algorithm whose attribute the model has.
ALGO_ATTRIBUTES = {
    "ppo": "clip_range",
    "trpo": "cg_max_steps",
    "a2c": "gae_lambda",
    "qrdqn": "n_quantiles",
    "dqn": "exploration_rate",
    "tqc": "top_quantiles_to_drop_per_net",
    "td3": "target_noise_clip",
    "crossq": "policy_delay",
    "sac": "target_entropy",
}
MERGED_FIELDS = ("env_kwargs", "eval_env_kwargs", "hyperparams")


def make_resumed_config(model_path: Path, metadata: AgentMetadata, overrides: dict[str, Any]) -> RunConfig:
    """
    Return the config of a saved model, with the fields that the user has set again.

    The seed is not inherited, since the run would repeat its first episodes.

    :param model_path: The model's zip
    :param metadata: The model's metadata
    :param overrides: Fields of ``RunConfig``. The dicts among them are merged into the stored ones.
    """
    config = replace(metadata.config, seed=None)
    if config.preset is None:
        config = _infer_algorithm(config, model_path)
    _check_same_policy(config, overrides)
    if config.env_name not in (None, RunConfig(overrides.get("env_id", config.env_id)).env_name):
        config = replace(config, env_kwargs={}, eval_env_kwargs={}, demos=None, obs_keys=None, action_key=None)
    elif "demos" in overrides:
        config = replace(config, obs_keys=None, action_key=None)
    elif demos_path := find_saved_demos(model_path):
        config = replace(config, demos=(str(demos_path),), obs_keys=None, action_key=None)
    elif config.demos is None and metadata.demo_count:
        raise ValueError(f"{model_path} was trained with demonstrations that it has no path to. Pass --demos FILE, or none.")
    elif missing_paths := [path for path in config.demos or () if Path(path).is_absolute() and not Path(path).exists()]:
        raise FileNotFoundError(f"{model_path} was trained with {missing_paths[0]}, which does not exist. Pass --demos FILE.")
    if "demos" in overrides and config.reward is None and "reward" not in overrides:
        raise ValueError(f"{model_path} was trained with its own vec_env_wrapper. To change --demos, pass --reward too.")
    if config.env_name == overrides.get("env_id"):
        overrides = overrides | {"env_id": config.env_id}  # Keeps the module that registers the env.
    merged = {name: getattr(config, name) | overrides.get(name, {}) for name in MERGED_FIELDS}
    merged["env_kwargs"] = config.env_kwargs | merged["hyperparams"].pop("env_kwargs", {}) | overrides.get("env_kwargs", {})
    if "n_timesteps" in merged["hyperparams"]:
        config = replace(config, n_timesteps=None)
    config = replace(config, **overrides | merged)
    if config.env_id is None:
        raise ValueError(
            f"{model_path} does not name its env. Pass the env's id, as in `sb3-pgfdc train ENV -i {model_path}`."
        )
    return config


def _infer_algorithm(config: RunConfig, model_path: Path) -> RunConfig:
    attributes, policy, _ = read_model(model_path)
    algo = next((algo for algo, attribute in ALGO_ATTRIBUTES.items() if attribute in attributes), None)
    # These two have the attributes of PPO.
    if isinstance(policy, MaskableActorCriticPolicy):
        algo = "maskable_ppo"
    elif hasattr(policy, "lstm_actor"):
        algo = "ppo_lstm"
    policy_name = f"{type(policy).__module__}.{type(policy).__name__}"
    return replace(config, algo=algo, hyperparams={"policy": policy_name})


def _check_same_policy(config: RunConfig, overrides: dict[str, Any]) -> None:
    stored_values = {"algo": config.algo, "teacher": config.teacher, "policy": config.policy}
    for name, stored in stored_values.items():
        if stored is not None and overrides.get(name, stored) != stored:
            raise ValueError(f"The model of -i was trained with --{name} {stored}, got {overrides[name]}. Omit --{name}.")
    stored_entry = (config.preset or {}) | config.hyperparams
    for key in ("policy", "policy_kwargs"):
        if overrides.get("hyperparams", {}).get(key, stored_entry.get(key)) != stored_entry.get(key):
            raise ValueError(f"-params {key} cannot change the network of the model of -i. Omit one of the two.")
