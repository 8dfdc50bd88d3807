"""What a model's zip records in addition to SB3's own data, and its recovery for models that were saved without it."""

import json
import os
import zipfile
from ast import literal_eval
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from sb3_pgfdc.agent.choices import REWARD_WRAPPERS
from sb3_pgfdc.agent.config import RunConfig, as_list
from sb3_pgfdc.agent.user_modules import hash_module_copies, hash_user_modules, prefer_run_modules
from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.envs.make import get_wrapper_name, parse_wrappers

# The model attribute that holds the metadata as JSON text, which SB3 saves unchanged.
METADATA_ATTRIBUTE = "agent_card"
FORMAT_VERSION = 2
MAX_DEMO_OUTCOMES = 100
# The config.yml of a run in format 1 lists this callback, whose work ``train_model`` now does.
VERSION_1_EVAL_CALLBACK = "sb3_pgfdc.cli.zoo.supervisor"


@dataclass
class AgentMetadata:
    """
    The config of a run, and what evaluation needs besides.

    :param config: The resolved config
    :param deterministic: Whether the agent takes its most likely action. ``None`` until validation has decided.
    :param demo_count: Number of demonstrations
    :param demo_length: Mean length of the demonstrations
    :param demo_outcomes: Outcomes of the demonstrations that have rewards
    :param max_training_reward: Largest task reward of a training step, or 0 if none was positive or it is not known
    :param mission: The mission text, if all episodes have the same one
    :param working_directory: The working directory of training
    :param module_hashes: Result of ``hash_user_modules``
    :param run_directory: The directory that the model was loaded from. It is not stored.
    """

    config: RunConfig = field(default_factory=RunConfig)
    deterministic: bool | None = None
    demo_count: int = 0
    demo_length: float | None = None
    demo_outcomes: list[EpisodeOutcome] = field(default_factory=list)
    max_training_reward: float = 0.0
    mission: str | None = None
    working_directory: str | None = None
    module_hashes: dict[str, str] = field(default_factory=dict)
    run_directory: Path | None = None

    @classmethod
    def from_config(cls, config: RunConfig) -> AgentMetadata:
        """Describe a run that is about to start with the resolved ``config``."""
        episodes = config.episodes or []
        return cls(
            config,
            demo_count=len(episodes),
            demo_length=fmean(map(len, episodes)) if episodes else None,
            demo_outcomes=[outcome for episode in episodes[:MAX_DEMO_OUTCOMES] if (outcome := episode.outcome)],
            mission=config.probe.mission if config.probe else None,
            working_directory=os.getcwd(),
            module_hashes=hash_user_modules(config),
        )

    @classmethod
    def from_json(cls, text: str) -> AgentMetadata:
        """Read the current format or an earlier one."""
        stored = json.loads(text)
        if stored["version"] > FORMAT_VERSION:
            raise ValueError(
                f"The agent has format version {stored['version']}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade sb3-pgfdc."
            )
        if stored["version"] == 1:
            stored = _migrate_version_1(stored)
        return cls(
            config=RunConfig.from_dict(stored["config"]),
            deterministic=stored["deterministic"],
            demo_count=stored["demo_count"],
            demo_length=stored["demo_steps"],
            demo_outcomes=[EpisodeOutcome.from_dict(outcome) for outcome in stored["demo_outcomes"]],
            max_training_reward=stored.get("max_training_reward", 0.0),
            mission=stored["mission"],
            working_directory=stored["working_directory"],
            module_hashes=stored["module_hashes"],
        )

    def attach_to(self, model: Any) -> None:
        """Store the metadata in ``model``, so that ``model.save`` writes it."""
        stored = {
            "version": FORMAT_VERSION,
            "config": self.config.to_dict(),
            "deterministic": self.deterministic,
            "demo_count": self.demo_count,
            "demo_steps": self.demo_length,
            "demo_outcomes": [outcome.to_dict() for outcome in self.demo_outcomes],
            "max_training_reward": self.max_training_reward,
            "mission": self.mission,
            "working_directory": self.working_directory,
            "module_hashes": self.module_hashes,
        }
        setattr(model, METADATA_ATTRIBUTE, json.dumps(stored, default=lambda number: number.item()))

    def prefer_modules(self, is_fallback: bool = False) -> AbstractContextManager[None]:
        """
        Return a context in which imports find the user's modules as they were in training.

        :param is_fallback: Whether modules of the same name on ``sys.path`` take precedence
        """
        return prefer_run_modules(self.module_hashes, self.working_directory, self.run_directory, is_fallback)


def read_metadata(model_path: Path) -> AgentMetadata:
    """
    Read the metadata of a model without unpickling it. What the zip lacks is taken from its RL Zoo run directory.

    :param model_path: An SB3 zip
    """
    with zipfile.ZipFile(model_path) as archive:
        data = json.loads(archive.read("data"))
    has_metadata = METADATA_ATTRIBUTE in data
    metadata = AgentMetadata.from_json(data[METADATA_ATTRIBUTE]) if has_metadata else AgentMetadata()
    metadata.run_directory = model_path.parent
    if metadata.config.preset is not None:
        return metadata
    metadata.module_hashes = hash_module_copies(model_path.parent)
    if args_path := next(model_path.parent.glob("*/args.yml"), None):
        # RL Zoo writes an OrderedDict, which requires this loader. The zip contains pickles in any case.
        args, entry = (yaml.unsafe_load(args_path.with_name(name).read_text()) for name in ("args.yml", "config.yml"))
        metadata.config = _convert_zoo_run(args, entry, metadata.config)
        if not has_metadata:
            is_minigrid = "minigrid" in f"{args['env']} {entry.get('env_wrapper')}".lower()
            metadata.deterministic = not (is_minigrid or "frame_stack" in entry)
    return metadata


def _migrate_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    config = RunConfig(stored["env"], literal_eval(stored["env_kwargs"]), gym_packages=tuple(stored["packages"]))
    config = _split_policy_wrapper(replace(config, wrappers=tuple(parse_wrappers(stored["wrappers"]))))
    demo_count = max(len(stored["demo_outcomes"]), int(stored["demo_steps"] is not None))
    return stored | dict(config=config.to_dict(), demo_count=demo_count, working_directory=stored["folder"], module_hashes={})


def _convert_zoo_run(args: Mapping[str, Any], entry: Mapping[str, Any], stored_config: RunConfig) -> RunConfig:
    """Rebuild the config from RL Zoo's ``args.yml`` and ``config.yml``. Only ``stored_config`` names the env's module."""
    callbacks = [spec for spec in as_list(entry.get("callback")) if spec != VERSION_1_EVAL_CALLBACK]
    entry = {**entry, "callback": callbacks}
    config = RunConfig.from_zoo_entry(stored_config.env_id or args["env"], args["algo"], entry)
    config = replace(
        config,
        env_kwargs=args["env_kwargs"] or config.env_kwargs,
        eval_env_kwargs=args.get("eval_env_kwargs") or {},
        gym_packages=stored_config.gym_packages or tuple(args["gym_packages"]),
        n_timesteps=args["n_timesteps"] if args["n_timesteps"] > 0 else config.n_timesteps,
        seed=args["seed"],
    )
    reward_names = {wrapper_name: name for name, wrapper_name in REWARD_WRAPPERS.items()}
    match as_list(entry.get("vec_env_wrapper")):
        case [dict() as spec] if (wrapper_name := get_wrapper_name(spec)) in reward_names:
            demos = as_list(spec[wrapper_name].get("demos"))
            config = replace(config, reward=reward_names[wrapper_name], demos=tuple(demos))
    return _split_policy_wrapper(config)


def _split_policy_wrapper(config: RunConfig) -> RunConfig:
    """Earlier formats have one list of wrappers, whose last one is the preset's if it belongs to this package."""
    if not config.wrappers or not get_wrapper_name(config.wrappers[-1]).startswith("sb3_pgfdc."):
        return config
    return replace(config, wrappers=config.wrappers[:-1], policy_wrappers=config.wrappers[-1:])
