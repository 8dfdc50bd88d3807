"""The one builder of a stock SB3 model from a ``RunConfig``, for ``train``, ``compare`` and ``make_agent``."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch as th
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS, get_wrapper_class
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.env_pool import EnvPool
from sb3_pgfdc.agent.hyperparams import evaluate_expression, get_algorithm_kwargs
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.metadata import AgentMetadata
from sb3_pgfdc.agent.model_files import VEC_NORMALIZE_ATTRIBUTE, WRAPPER_STATE_ATTRIBUTE, get_saved_wrapper_state, read_model
from sb3_pgfdc.agent.resolution import resolve_config
from sb3_pgfdc.agent.validation import VALIDATION_EPISODES, Validator, compute_step_budget, estimate_max_length
from sb3_pgfdc.agent.workers import make_base_vec_env
from sb3_pgfdc.agent.wrapper_state import WrapperState, restore_wrapper_state, track_wrapper_state
from sb3_pgfdc.envs.make import WrapperSpec, wrap_env
from sb3_pgfdc.envs.truncation import TruncationWrapper
from sb3_pgfdc.teachers.policy import GuidedPolicy
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import iter_vec_wrappers

ALGORITHM_CLASSES: dict[str, type[BaseAlgorithm]] = ALGOS | {"maskable_ppo": MaskablePPO}
REPLAY_BUFFER_FILE = "replay_buffer.pkl"
SB3_LEARNING_STARTS = 100
VALIDATION_ENV_COUNT = 10


def build_model(
    config: RunConfig,
    *,
    device: str | None = None,
    verbose: int = 0,
    vec_env: str = "dummy",
    monitor_directory: Path | None = None,
    tensorboard_log: str | None = None,
    checkpoint: Path | None = None,
) -> BaseAlgorithm:
    """
    Create the vectorized env and the model, and store the resolved config in the model.

    :param config: The run's config
    :param device: torch device. ``None`` selects the CPU unless the observations contain large images.
    :param verbose: SB3's verbosity
    :param vec_env: As for ``make_base_vec_env``
    :param monitor_directory: Directory for the logs of ``Monitor``
    :param tensorboard_log: Directory for TensorBoard's logs
    :param checkpoint: A zip to continue from, with its policy, statistics and step count
    """
    config = resolve_config(config)
    assert config.algo is not None
    if config.seed is not None:
        set_random_seed(config.seed)
    entry = config.get_zoo_entry(config.episodes)
    data, _, saved_normalize = read_model(checkpoint) if checkpoint else ({}, None, None)

    constructor, wrappers = config.get_env_constructor(), config.get_wrappers()
    venv = make_vec_env(
        partial(_make_truncatable_env, constructor),
        n_envs=entry.get("n_envs", 1),
        seed=config.seed,
        monitor_dir=str(monitor_directory) if monitor_directory else None,
        monitor_kwargs=_get_monitor_kwargs(config, entry),
        wrapper_class=partial(_wrap_training_env, wrappers=wrappers, state=get_saved_wrapper_state(data)),
        vec_env_cls=partial(make_base_vec_env, vec_env=vec_env, seed=config.seed or 0),  # type: ignore[arg-type]
    )
    venv = _wrap_vec_env(venv, entry, saved_normalize)
    if config.teacher == "none":
        _disable_action_labelers(venv)

    kwargs = get_algorithm_kwargs(entry, venv.action_space)
    if config.teacher != "auto" and isinstance(kwargs["policy"], type) and issubclass(kwargs["policy"], GuidedPolicy):
        kwargs["policy_kwargs"] = (kwargs.get("policy_kwargs") or {}) | {"teacher": config.teacher}
    device = select_device(config, device)
    kwargs |= dict(env=venv, seed=config.seed, verbose=verbose, device=device, tensorboard_log=tensorboard_log)
    algorithm = ALGORITHM_CLASSES[config.algo]
    model = _load_checkpoint(algorithm, checkpoint, kwargs) if checkpoint else algorithm(**kwargs)
    AgentMetadata.from_config(config).attach_to(model)
    return model


def select_device(config: RunConfig, device: str | None) -> str:
    """Return ``device``, or the default for the resolved ``config``. Small networks are fastest on the CPU."""
    return device or ("auto" if config.probe and config.probe.has_large_images else "cpu")


def set_thread_count(config: RunConfig, num_threads: int | None) -> None:
    """Set torch's threads to ``num_threads``, or by default to one for small networks. A negative value changes nothing."""
    thread_count = num_threads or (-1 if config.probe and config.probe.has_large_images else 1)
    if thread_count > 0:
        th.set_num_threads(thread_count)


def _get_monitor_kwargs(config: RunConfig, entry: Mapping[str, Any]) -> dict[str, Any]:
    # RL Zoo's plots expect this column for the envs that it recognizes as robots.
    is_robot = config.env_name is not None and ExperimentManager.is_robotics_env(config.env_name)
    return evaluate_expression(entry.get("monitor_kwargs")) or ({"info_keywords": ("is_success",)} if is_robot else {})


def _make_truncatable_env(constructor: Callable[[], gym.Env]) -> gym.Env:
    return TruncationWrapper(constructor())


def _wrap_training_env(env: gym.Env, wrappers: Sequence[WrapperSpec], state: WrapperState) -> gym.Env:
    return restore_wrapper_state(track_wrapper_state(wrap_env(env, wrappers)), state, freeze=False)


def _wrap_vec_env(venv: VecEnv, entry: dict[str, Any], saved_normalize: VecNormalize | None) -> VecEnv:
    """Apply the VecEnv wrappers in RL Zoo's order."""
    apply_wrappers: Any = get_wrapper_class(entry, "vec_env_wrapper")
    venv = apply_wrappers(venv) if apply_wrappers else venv
    normalize = evaluate_expression(entry.get("normalize", False))
    if saved_normalize is not None:
        saved_normalize.set_venv(venv)
        venv = saved_normalize
    elif normalize or normalize == {}:
        discount_kwargs = {"gamma": entry["gamma"]} if "gamma" in entry else {}
        venv = VecNormalize(venv, **(normalize if isinstance(normalize, dict) else {}) | discount_kwargs)
    return VecFrameStack(venv, entry["frame_stack"]) if entry.get("frame_stack") else venv


def _disable_action_labelers(venv: VecEnv) -> None:
    for layer in iter_vec_wrappers(venv):
        if isinstance(layer, VecIntrinsicReward) and layer.cloning is not None:
            layer.cloning = replace(layer.cloning, action_labelers=())


def _load_checkpoint(algorithm: type[BaseAlgorithm], checkpoint: Path, kwargs: dict[str, Any]) -> BaseAlgorithm:
    model = algorithm.load(checkpoint, **{key: kwargs[key] for key in kwargs.keys() - {"policy", "policy_kwargs"}})
    if isinstance(model, OffPolicyAlgorithm):
        if checkpoint.with_name(REPLAY_BUFFER_FILE).is_file():
            model.load_replay_buffer(checkpoint.with_name(REPLAY_BUFFER_FILE))
        else:
            # SB3 compares learning_starts with the total step count, but the replay buffer is empty again.
            model.learning_starts = model.num_timesteps + kwargs.get("learning_starts", SB3_LEARNING_STARTS)
    return model


def store_env_state(model: BaseAlgorithm, include_wrappers: bool = True) -> None:
    """
    Copy the running statistics of the model's env into its attributes, so that its zip is the whole agent.

    :param model: A model from ``build_model``
    :param include_wrappers: Whether to query the first env for the state of its Gymnasium wrappers
    """
    if (vec_normalize := model.get_vec_normalize_env()) is not None:
        setattr(model, VEC_NORMALIZE_ATTRIBUTE, (model.num_timesteps, pickle.dumps(vec_normalize)))
    if include_wrappers and model.env is not None and model.env.has_attr("get_wrapper_state"):
        setattr(model, WRAPPER_STATE_ATTRIBUTE, pickle.dumps(model.env.env_method("get_wrapper_state", indices=0)[0]))


class _TrainingFinisher:
    """At the end of each ``learn()``, store the env's state, and select the actor and the action mode within the budget."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.previous_timesteps = config, 0

    def __call__(self, model: BaseAlgorithm) -> None:
        store_env_state(model)
        agent, timesteps = TrainedAgent.from_model(model), model.num_timesteps
        # A learn() that resets the step counter may have taken more steps than this, but never fewer.
        new_steps = timesteps - self.previous_timesteps if timesteps > self.previous_timesteps else timesteps
        self.previous_timesteps = timesteps
        with EnvPool(self.config.make_eval_env, VALIDATION_ENV_COUNT) as pool:
            validator = Validator(pool, agent.run_seed)
            validator.available_steps = compute_step_budget(new_steps, self.config)
            validator.max_length = estimate_max_length(model)
            validator.select_actor(agent, VALIDATION_EPISODES)
            validator.select_action_mode(agent, VALIDATION_EPISODES)
        agent.metadata.attach_to(model)


def make_agent(
    env: str | Callable[[], gym.Env],
    demos: Any = None,
    algo: str | None = None,
    seed: int | None = None,
    policy: str | None = None,
    teacher: str = "auto",
    success: str | None = None,
) -> BaseAlgorithm:
    """
    Build the stock SB3 model that ``sb3-pgfdc train`` builds.

    .. note::
        Train it with ``model.learn(total_timesteps, callback=IntrinsicRewardCallback())``.

    :param env: An env id, or a function that creates an env
    :param demos: Any source accepted by ``load_demonstrations``. ``None`` selects the bundled demonstration of the env, if
        there is one, and ``"none"`` disables that.
    :param algo: RL Zoo's name for the algorithm, such as ``"ppo"``. ``None`` selects it from the env and the demonstrations.
    :param seed: Seed of the envs, the policy and the rewards
    :param policy: On MiniGrid, ``"map"`` uses the mission and a memory, ``"route"`` uses neither, and ``"general"`` has no
        knowledge of MiniGrid's rules. ``None`` selects the first of these that the algorithm supports. Elsewhere,
        ``"general"`` selects a policy without ``ObjectPolicy``'s prior knowledge.
    :param teacher: ``"auto"`` lets a teacher collect episodes or label actions where one applies, and ``"none"`` does not
    :param success: Success criterion: a key of ``info``, or ``"module:function"``. ``None`` uses the env's own flag.
    """
    if isinstance(env, gym.Env) or not (isinstance(env, str) or callable(env)):
        raise ValueError(
            f"`env` must be an id or a function such as `lambda: MyEnv()`, since several are created, got {env!r}."
        )
    config = RunConfig(
        **({"env_id": env} if isinstance(env, str) else {"env_factory": env}),
        **_get_demo_fields(demos),
        algo=algo and str(getattr(algo, "__name__", algo)).lower().replace("maskableppo", "maskable_ppo"),
        seed=seed,
        policy=policy,
        teacher=teacher,
        success=success,
    )
    config = resolve_config(config)
    model = build_model(config)
    reward_wrapper = next(layer for layer in iter_vec_wrappers(model.env) if isinstance(layer, VecIntrinsicReward))
    reward_wrapper.training_end_callbacks.append(_TrainingFinisher(config))
    return model


def _get_demo_fields(demos: Any) -> dict[str, Any]:
    """Paths are stored with the model, and any other source is passed on as it is."""
    sources = demos if isinstance(demos, list | tuple) else [demos]
    if demos is None or not all(isinstance(source, str | os.PathLike) for source in sources):
        return {"episodes": demos}
    return {"demos": tuple(map(os.fspath, sources))}
