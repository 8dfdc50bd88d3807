"""The public ``export_agent`` function, and the conditions under which an agent can be exported."""

import os
import warnings
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_pgfdc.agent.export.graph import convert_network
from sb3_pgfdc.agent.export.network import AgentNetwork
from sb3_pgfdc.agent.export.verification import collect_reference_steps, verify_model
from sb3_pgfdc.agent.inference import get_shapes
from sb3_pgfdc.agent.loading import TrainedAgent, load_agent
from sb3_pgfdc.agent.resolution import find_unsupported_vec_wrappers
from sb3_pgfdc.agent.wrapper_state import find_normalizing_wrappers
from sb3_pgfdc.common.files import atomic_write, prepare_output_path
from sb3_pgfdc.common.spaces import get_leaf_spaces, get_subspaces
from sb3_pgfdc.common.transitions import map_obs
from sb3_pgfdc.envs.make import adapt
from sb3_pgfdc.envs.minigrid.map_policy import MapFeatures
from sb3_pgfdc.envs.minigrid.route_policy import RouteFeatures
from sb3_pgfdc.teachers.policy import GuidedPolicy

# The arguments (use_scan, use_dynamo) of convert_network, from the fastest conversion to the most general one.
CONVERSION_MODES = ((False, False), (True, False), (True, True))
EXAMPLE_BATCH_SIZE = 2
MAX_REASON_LENGTH = 300


def export_agent(path: str | os.PathLike, output_path: str | os.PathLike, env: gym.Env | None = None) -> Path:
    """
    Write a trained agent as one ONNX file, after checking that the file reproduces the agent's actions.

    The inputs are ``observation``, or one per key of a ``Dict``; ``state``; and ``action_masks`` for a maskable policy. The
    outputs are ``action`` and ``next_state``. The first axis of each is the batch. ``state`` is zero at an episode's start.

    :param path: A run directory, or a model's zip. It contains pickles, so it must be trusted.
    :param output_path: The file to write. An existing .onnx file is replaced.
    :param env: An env with the training wrappers, of which only the observation space is read. It identifies stacked
        frames and the layout of images for a model that has no env id. ``None`` uses the run's env.
    :return: The path of the file
    :raises ValueError: If a file cannot reproduce the agent. The message gives the reason.
    """
    return export_loaded_agent(load_agent(path), output_path, env)


def export_loaded_agent(agent: TrainedAgent, output_path: str | os.PathLike, env: gym.Env | None = None) -> Path:
    """
    Export an agent that is in memory. See ``export_agent``.

    :param agent: An agent on the CPU. If its ``is_teacher_enabled`` is false, its network is exported even if a teacher acts.
    :param output_path: The file to write
    :param env: An env with the training wrappers, or ``None``
    """
    output_path = Path(output_path).expanduser()
    if output_path.is_file() and output_path.suffix.lower() != ".onnx":
        raise FileExistsError(f"{output_path} already exists and is not an .onnx file. Choose another output path.")
    with ExitStack() as stack:
        stack.enter_context(th.random.fork_rng(devices=[]))
        if isinstance(agent.policy, GuidedPolicy) and not agent.is_teacher_enabled:
            stack.enter_context(agent.policy.use_network_only())
        _check_exportable(agent)
        prepare_output_path(output_path, overwrite=True)
        model = _build_verified_model(agent, _find_observation_space(agent) if env is None else adapt(env).observation_space)
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())
    return output_path


def _check_exportable(agent: TrainedAgent) -> None:
    if isinstance(agent.policy, GuidedPolicy):
        agent.policy.check_exportable()
    if any(isinstance(module, MapFeatures | RouteFeatures) for module in agent.policy.modules()):
        raise ValueError(
            f"This agent cannot be exported: {type(agent.policy).__name__} computes shortest paths outside torch. Train with "
            "--policy general, or deploy with sb3_pgfdc.load_agent(path)."
        )
    if names := find_normalizing_wrappers(agent.wrapper_state):
        raise ValueError(
            f"This agent cannot be exported: it requires the running statistics of the env wrapper {min(names)}. "
            "Train with `-params normalize:True` instead of that wrapper, or deploy with sb3_pgfdc.load_agent(path)."
        )
    if vec_wrappers := find_unsupported_vec_wrappers((agent.metadata.config.preset or {}).get("vec_env_wrapper")):
        raise ValueError(f"This agent cannot be exported: the file cannot include the vec_env_wrapper {vec_wrappers[0]}.")


def _find_observation_space(agent: TrainedAgent) -> spaces.Space:
    """Return the env's observation space. The env is created only if stacking or transposing may have changed it."""
    config, space = agent.metadata.config, agent.policy.observation_space
    entry = config.get_zoo_entry(None)
    has_frame_stack = entry.get("frame_stack") or "VecFrameStack" in str(entry.get("vec_env_wrapper"))
    has_images = any(len(leaf.shape or ()) == 3 for leaf in get_leaf_spaces(space))
    if config.env_id is not None and (has_frame_stack or has_images):
        with agent.make_env() as env:
            return env.observation_space
    if agent.vec_normalize is not None and get_shapes(agent.vec_normalize.observation_space) != get_shapes(space):
        return agent.vec_normalize.observation_space
    if has_frame_stack:
        raise ValueError("This agent stacks frames and has no env id, so the shape of a frame is unknown. Pass `env` (--env).")
    subspaces = map_obs(_restore_channels_last, get_subspaces(space))
    return spaces.Dict(subspaces) if isinstance(subspaces, dict) else subspaces


def _restore_channels_last(space: spaces.Space) -> spaces.Space:
    if not (isinstance(space, spaces.Box) and is_image_space(space) and is_image_space_channels_first(space)):
        return space
    shape = (*space.shape[1:], space.shape[0])
    warnings.warn(
        f"The model has no env id, so the file assumes that the env's images have shape {shape}, which SB3 transposed to "
        f"{space.shape}. Otherwise pass `env` (--env).",
        stacklevel=2,
    )
    return spaces.Box(0, 255, shape, np.uint8)


def _build_verified_model(agent: TrainedAgent, observation_space: spaces.Space) -> onnx.ModelProto:
    steps, errors = collect_reference_steps(agent, observation_space), []
    # Samples cannot be compared one by one, so an agent that samples is first converted and compared without its noise.
    action_modes = [True] if agent.deterministic else [True, False]
    networks = [AgentNetwork(agent, observation_space, deterministic).eval() for deterministic in action_modes]
    inputs = steps[0].get_inputs(np.zeros((EXAMPLE_BATCH_SIZE, networks[0].state_size), np.float32))
    for use_scan, use_dynamo in CONVERSION_MODES:
        try:
            for network in networks:
                model = convert_network(network, inputs, use_scan, use_dynamo)
                verify_model(model, steps, agent.policy.action_space, network.state_size, network.deterministic)
            return model
        except Exception as error:  # The exporters and the runtimes have no common exception class.
            errors.append(error)
    raise ValueError(
        f"This agent cannot be exported: the ONNX conversion of {type(agent.policy).__name__} failed or does not reproduce it "
        f"({str(errors[1])[:MAX_REASON_LENGTH]}). Deploy with sb3_pgfdc.load_agent(path)."
    ) from ExceptionGroup("One error for each conversion mode", errors)
