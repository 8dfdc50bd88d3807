"""The training hook of ``ObjectPolicy``: it probes the env, fits the encoder, and trains the target selection."""

from collections import deque
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecFrameStack

from sb3_pgfdc.common.transitions import Obs, TrainingStep, concatenate_obs, index_obs
from sb3_pgfdc.common.vectors import normalize_actions
from sb3_pgfdc.objects.cloning import SelectorCloner
from sb3_pgfdc.objects.discovery import ObservedEpisode, discover_objects
from sb3_pgfdc.objects.encoder import MAX_OBJECTS, ObjectEncoding
from sb3_pgfdc.objects.hazards import HazardEstimator
from sb3_pgfdc.objects.landmarks import LandmarkEncoder
from sb3_pgfdc.objects.networks import Exploration
from sb3_pgfdc.objects.obstacle_map import ObstacleMapEstimator
from sb3_pgfdc.objects.sprites import SpriteEncoder
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook

if TYPE_CHECKING:
    from sb3_pgfdc.objects.policy import ObjectPolicyMixin

# The first episodes take random actions, for this many steps each and in total.
PROBE_EPISODE_STEPS, PROBE_STEPS = 16, 800
# Longer episodes are processed in parts, and only this many final steps of a few demonstrations are read.
MAX_SEGMENT_STEPS, MAX_DEMOS = 300, 10
PRETRAINING_UPDATES, UPDATES_PER_ROLLOUT = 150, 10
SUCCESS_WINDOW_EPISODES = 40
# From this success rate on, only PPO trains the target selection.
SUFFICIENT_RATE = 0.9
# The general network is added again if the success rate is below STALLED_RATE after TRIAL_STEPS. The steering is then
# scaled by the ratio of the two rates.
TRIAL_STEPS, STALLED_RATE = 20_000, 0.3
# While no episode succeeds, this fraction of the time is spent approaching random targets, each for this mean number of steps.
EXPLORATION_FRACTION, EXPLORATION_STEPS = 0.5, 20
TARGET_NOISE_SCALE = 500.0
CONTINUOUS_LOG_STD = -1.0


class ObjectLearner(TrainingHook):
    """
    Train the parts of an ``ObjectPolicy`` that PPO's gradient does not reach, or reaches too slowly.

    :param policy: Policy of ``context.model``
    :param context: Model, environment and demonstrations
    """

    name = "objects"

    def __init__(self, policy: ObjectPolicyMixin, context: TrainingContext) -> None:
        self.policy, self.context, self.extractor = policy, context, policy.features_extractor
        self.cloner = SelectorCloner(policy.mlp_extractor.selector, self.extractor.encoder.is_discrete, context.rng)
        self.hazards: HazardEstimator | ObstacleMapEstimator | None = None
        # The colors and the units would drift with the statistics of VecNormalize.
        is_normalized = any(getattr(wrapper, "norm_obs", False) for wrapper in context.pipeline.wrappers)
        self.is_probing = not (self.extractor.uses_objects or is_normalized)
        self.can_truncate = context.wrapper.has_attr("truncate_next_step")
        self.uses_cloning = context.wrapper.cloning is not None
        self.probes: list[ObservedEpisode] = []
        self.successes: deque[bool] = deque(maxlen=SUCCESS_WINDOW_EPISODES)
        self.step_count, self.has_new_success = 0, False
        self.target_noise = np.zeros((context.n_envs, MAX_OBJECTS), np.float32)
        self.on_interruption()
        if self.extractor.uses_objects:
            self._start_learning()

    @property
    def success_rate(self) -> float:
        return sum(self.successes) / SUCCESS_WINDOW_EPISODES

    def on_training_start(self) -> None:
        self.policy.learner = self

    def on_training_end(self) -> None:
        self.policy.learner = self.extractor.frame_cache = None

    def on_interruption(self) -> None:
        self.running_steps: list[list[tuple[Obs, np.ndarray]]] = [[] for _ in range(self.context.n_envs)]

    def get_exploration(self) -> Exploration:
        return Exploration(self.is_probing, th.as_tensor(self.target_noise, device=self.policy.device))

    def _convert_episode(self, raw_obs: Obs, actions: np.ndarray, is_fatal: bool) -> ObservedEpisode:
        policy, space = self.policy, self.context.action_space
        obs = obs_as_tensor(self.context.pipeline.transform_episode(raw_obs), policy.device)
        if isinstance(space, spaces.Box):
            actions = normalize_actions(actions, space.low, space.high)
        else:
            actions = np.eye(spaces.flatdim(space))[actions.ravel()]
        return ObservedEpisode(preprocess_obs(obs, policy.observation_space, normalize_images=False), actions, is_fatal)

    def _convert_demos(self) -> list[ObservedEpisode]:
        return [
            self._convert_episode(
                index_obs(demo.obs, slice(-MAX_SEGMENT_STEPS - 1, None)), demo.acts[-MAX_SEGMENT_STEPS:], False
            )
            for demo in self.context.demo_episodes[:MAX_DEMOS]
        ]

    def on_step(self, step: TrainingStep) -> None:
        if not (self.is_probing or self.extractor.uses_objects):
            return
        batch = step.batch
        self.step_count += len(batch)
        for index, steps in enumerate(self.running_steps):
            steps.append((index_obs(batch.obs, [index]), batch.acts[index].copy()))
            if batch.dones[index] or len(steps) == (PROBE_EPISODE_STEPS if self.is_probing else MAX_SEGMENT_STEPS):
                self._finish_segment(step, index)
            elif self.is_probing and self.can_truncate and len(steps) == PROBE_EPISODE_STEPS - 1:
                self.context.wrapper.env_method("truncate_next_step", indices=index)
        if not self.is_probing:
            self._resample_targets(batch.dones)

    def _finish_segment(self, step: TrainingStep, env_index: int) -> None:
        (observations, actions), row = zip(*self.running_steps[env_index], strict=True), step.batch[[env_index]]
        self.running_steps[env_index] = []
        is_success = bool(row.succeeded[0])
        if row.dones[0] and not self.is_probing:
            self.successes.append(is_success)
        is_cloned = is_success and self.uses_cloning and self.success_rate < SUFFICIENT_RATE
        if not (self.is_probing or is_cloned or self.hazards):
            return
        is_fatal = bool(row.terminated[0]) and not is_success
        episode = self._convert_episode(concatenate_obs([*observations, row.next_obs]), np.array(actions), is_fatal)
        if self.is_probing:
            self.probes.append(episode)
            return
        encoding = self.extractor.encode_objects(episode.obs)
        self._count_hazards(episode, encoding)
        if is_cloned:
            self.cloner.add_episode(encoding, episode.actions, is_demo=False)
            self.has_new_success = True

    def _resample_targets(self, dones: np.ndarray) -> None:
        """Large Gumbel noise gives the objects a random order of priority, which lasts for several steps."""
        rng, is_exploring = self.context.rng, self.policy.use_target_exploration and not self.extractor.uses_general
        probability = is_exploring * EXPLORATION_FRACTION * (1 - self.success_rate) ** 2
        for index in np.flatnonzero(dones | (rng.random(len(dones)) < 1 / EXPLORATION_STEPS)):
            noise = rng.gumbel(size=MAX_OBJECTS)
            self.target_noise[index] = TARGET_NOISE_SCALE * (noise - noise.max()) * (rng.random() < probability)

    def _count_hazards(self, episode: ObservedEpisode, encoding: ObjectEncoding) -> None:
        if self.hazards is not None:
            targets = self.cloner.selector.compute_options(encoding)[0].argmax(1).numpy(force=True)
            self.hazards.add_episode(encoding, targets, episode.actions, episode.is_fatal)

    def on_rollout_start(self) -> dict[str, float]:
        if self.is_probing and sum(len(probe.actions) for probe in self.probes) >= PROBE_STEPS:
            self._finish_probing()
        if not self.extractor.uses_objects:
            return {}
        if self.hazards is not None:
            self.hazards.update_encoder()
        self.extractor.frame_cache = {}
        self.cloner.run_updates(UPDATES_PER_ROLLOUT * self.has_new_success)
        self.has_new_success = False
        if self.step_count > TRIAL_STEPS and self.success_rate < STALLED_RATE and not self.extractor.uses_general:
            self.extractor.uses_general.fill_(True)
            self.policy.mlp_extractor.gain.detach().mul_(self.success_rate / STALLED_RATE)
        return {"success_rate": self.success_rate}

    def _finish_probing(self) -> None:
        extractor, heads, probes, demos = self.extractor, self.policy.mlp_extractor, self.probes, self._convert_demos()
        self.is_probing, self.probes = False, []
        stacks = [
            wrapper.stacked_obs.n_stack for wrapper in self.context.pipeline.wrappers if isinstance(wrapper, VecFrameStack)
        ]
        if not discover_objects(
            extractor, self.policy.observation_space, probes, demos, int(np.prod(stacks)), self.context.rng
        ):
            return
        extractor.uses_objects.fill_(True)
        extractor.uses_general.fill_(False)
        with th.no_grad():
            # If the general network is added again, it starts without an effect.
            for parameter in (*heads.general_action_net.parameters(), *heads.general_value_net.parameters()):
                parameter.zero_()
            if extractor.encoder.is_discrete:
                heads.selector.is_stationary.copy_(~extractor.encoder.displacements.any(1))
            else:
                self.policy.get_parameter("log_std").fill_(CONTINUOUS_LOG_STD)
        self._start_learning()
        self.cloner.run_updates(PRETRAINING_UPDATES)
        for episode in (*probes, *demos):
            self._count_hazards(episode, extractor.encode_objects(episode.obs))

    def _start_learning(self) -> None:
        encoder = self.extractor.encoder
        if isinstance(encoder, SpriteEncoder) and encoder.has_lattice_moves and self.policy.use_paths:
            self.hazards = HazardEstimator(encoder)
        elif isinstance(encoder, LandmarkEncoder) and len(encoder.map_shape) == 2 and self.policy.use_paths:
            self.hazards = ObstacleMapEstimator(encoder)
        for demo in self._convert_demos() if self.uses_cloning else ():
            self.cloner.add_episode(self.extractor.encode_objects(demo.obs), demo.actions, is_demo=True)

    def state_dict(self) -> dict[str, Any]:
        hazards = self.hazards and self.hazards.state_dict()
        return {"is_probing": self.is_probing, "steps": self.step_count, "successes": list(self.successes), "hazards": hazards}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_probing, self.step_count = self.is_probing and state["is_probing"], state["steps"]
        self.successes = deque(state["successes"], SUCCESS_WINDOW_EPISODES)
        if self.hazards is not None and state["hazards"] is not None:
            self.hazards.load_state_dict(state["hazards"])
