"""The training hook of the learner: it stores episodes, refines the relations, and schedules the updates."""

from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_pgfdc.common.success_heuristic import looks_like_failure
from sb3_pgfdc.common.transitions import TrainingStep
from sb3_pgfdc.common.vectors import flatten_batch, get_vector_bounds, normalize_actions
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.learner.collector import EpisodeCollector
from sb3_pgfdc.learner.labels import CAPACITY, LabelBuffer
from sb3_pgfdc.learner.relation_estimator import RelationEstimator
from sb3_pgfdc.learner.replay import EpisodeData, EpisodeReplayBuffer
from sb3_pgfdc.learner.schedule import EXCLUSIVE_EPISODES, MIN_DAGGER_RATE, RELIABLE_RATE, REPLAY_EPISODES, SUFFICIENT_RATE
from sb3_pgfdc.learner.teacher_candidate import TeacherCandidate
from sb3_pgfdc.learner.teacher_search import TeacherSearch
from sb3_pgfdc.rewards.relations.relation import RelationSet
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook

if TYPE_CHECKING:
    from sb3_pgfdc.learner.policy import RelationalPolicy

PRETRAINING_UPDATES = 200
MIN_CRITIC_STEPS, MIN_Q_WEIGHT = 500, 0.005
MIN_LABELED_EPISODES = 3
# While everything fails, the teachers get a further one of the best sets of relations after this many episodes.
OFFER_INTERVAL, MAX_OFFERED_SETS, MAX_OFFER_RATE = 10, 7, 0.3
# The network's own successes improve over time, so only this many of the latest steps are cloned.
SELF_IMITATION_WINDOW = 5000
# The actor gets a clock if a teacher with one is about the best, with at least this success rate.
# The rate is lower for manipulation, which the critic rarely learns without a clock.
MIN_CLOCK_RATE, MIN_MANIPULATION_CLOCK_RATE, CLOCK_HYSTERESIS = 0.45, 0.22, 0.2


class RelationalLearner(TrainingHook):
    """
    Train a ``RelationalPolicy``. Short probe episodes come first, and then episodes of the teachers and the network.

    :param policy: Policy of ``context.model``
    :param context: Model, environment and demonstrations
    """

    name = "learner"
    replaces = ("cloning", "replay")

    def __init__(self, policy: RelationalPolicy, context: TrainingContext) -> None:
        _check_setup(context)
        self.policy, self.context, self.config = policy, context, policy.learner_config
        self.model: Any = context.model
        self.demos = sorted(map(self._convert_demo, context.demo_episodes), key=lambda demo: not demo.is_success)
        self.estimator = RelationEstimator(self.demos, *get_vector_bounds(context.observation_space), context.rng)
        self.collector = EpisodeCollector(policy, context, self.demos, self.estimator)
        self.schedule = self.collector.schedule
        self.labels = LabelBuffer(policy.actor.encoder, self.config.input_noise, context.rng)
        self.is_encoder_fitted, self.next_offer_count = False, 3 * OFFER_INTERVAL
        self.cloned_candidate: TeacherCandidate | None = None
        self.gradient_steps, self.due_cloning_updates = 1, 0.0

    def _convert_demo(self, demo: Episode) -> EpisodeData:
        is_success = not (demo.outcome and looks_like_failure(demo.outcome))
        rewards = np.full(len(demo), np.nan) if demo.outcome is None else np.asarray(demo.rews, float)
        actions = normalize_actions(demo.acts, self.policy.action_space.low, self.policy.action_space.high)
        is_terminated = is_success or demo.terminal or not demo.has_final_obs
        return EpisodeData(flatten_batch(demo.obs), actions, rewards, np.zeros(len(demo)), is_terminated, is_success)

    def on_demos_changed(self) -> None:
        self.policy.set_teacher(None)
        self.schedule.network_successes.clear()
        self._set_clock(False)

    def on_training_start(self) -> None:
        model, encoder = self.model, self.policy.actor.encoder
        self.gradient_steps = model.gradient_steps or self.gradient_steps
        if not isinstance(model.replay_buffer, EpisodeReplayBuffer):
            spaces = model.observation_space, model.action_space
            model.replay_buffer = EpisodeReplayBuffer(
                model.buffer_size, *spaces, model.device, model.gamma, self.config.n_steps, self.context.rng
            )
        self.buffer: EpisodeReplayBuffer = model.replay_buffer
        self.buffer.encode, self.buffer.shaping_weight = encoder, self.config.shaping_weight
        self.buffer.set_demos(self.demos)
        if not len(self.labels.rows):
            for demo in reversed(self.demos):
                self.labels.add_episode(demo.obs, demo.actions)
        self.policy.actor.sample_labels, self.policy.rollout_collector = self.labels.sample_batch, self.collector

    def on_interruption(self) -> None:
        self.collector.clear_episodes()

    def on_training_end(self) -> None:
        self.policy.actor.sample_labels = self.policy.rollout_collector = None
        self.model.gradient_steps = self.gradient_steps

    def on_step(self, step: TrainingStep) -> None:
        for episode, labels in self.collector.record_step(step):
            self.buffer.add_episode(episode)
            if labels is not None:
                self.labels.add_episode(episode.obs, labels)
        self.due_cloning_updates += self.config.cloning_updates_per_step * self._get_cloning_intensity() * len(step.batch)

    def _get_cloning_intensity(self) -> float:
        """Separate cloning updates are worthwhile while a teacher is ahead of the network."""
        teacher_rate, network_rate = self.schedule.teacher_rate, self.schedule.network_rate
        return teacher_rate * (0.35 if network_rate >= teacher_rate - 0.05 else 1)

    def on_rollout_start(self) -> dict[str, float]:
        collector, schedule, actor = self.collector, self.schedule, self.policy.actor
        if self.estimator.finder is None and self.estimator.has_enough_probes(collector.can_truncate):
            self._finish_probing()
        if self.estimator.finder is not None:
            self._update_relations()
            self._update_labels()
            self._update_clock()

        needs_critic = self.buffer.size() > MIN_CRITIC_STEPS and self.estimator.finder is not None and not schedule.is_tuning
        success_rate, tolerance = schedule.teacher_rate, 1.0
        if actor.encoder.uses_clock:
            # Such an actor has little feedback to absorb the critic's errors, which disturb it as noise does.
            success_rate, tolerance = max(success_rate, schedule.network_rate), collector.noise_factor**2
        actor.q_weight = needs_critic * tolerance * self.config.q_weight * max(1 - success_rate / SUFFICIENT_RATE, 0)
        actor.q_weight *= actor.q_weight > MIN_Q_WEIGHT
        # Where the critic has no influence, the algorithm's updates are skipped, which halves the time of a run.
        self.model.gradient_steps = self.gradient_steps if actor.q_weight else 0

        self.labels.window_size = CAPACITY if schedule.teacher_rate > SUFFICIENT_RATE else SELF_IMITATION_WINDOW
        losses = [self._run_cloning_update() for _ in range(int(self.due_cloning_updates))]
        self.due_cloning_updates %= 1
        teacher_success_rate = schedule.search.best.success_rate if schedule.search else 0.0
        logs = {"teacher_success_rate": teacher_success_rate, "network_success_rate": schedule.network_rate}
        return logs | ({"cloning_loss": fmean(losses)} if losses else {})

    def _run_cloning_update(self) -> float:
        actor = self.policy.actor
        loss = actor.compute_cloning_loss()[0]
        actor.optimizer.zero_grad()
        loss.backward()
        actor.optimizer.step()
        return loss.item()

    def _finish_probing(self) -> None:
        statistics, encoder = self.estimator.find_relations(self.config.use_relations), self.policy.actor.encoder
        self.labels.set_randomized_elements(statistics.is_randomized)
        if not self.is_encoder_fitted:
            encoder.set_statistics(statistics.mean, statistics.scale)
            self.due_cloning_updates += PRETRAINING_UPDATES
            self.is_encoder_fitted = True
        if self.policy.teacher_mode != "none":
            self.collector.start_teachers(statistics)

    def _update_relations(self) -> None:
        """Offer the best sets to the teachers, and use that of a reliable teacher, or else the best, for the networks."""
        schedule, search = self.schedule, self.schedule.search
        is_updated = self.estimator.update_ranking()
        relation_set = self.estimator.ranked_sets[0]
        if search is not None and schedule.teacher_episode_count >= REPLAY_EPISODES:
            if not search.has_tracking_teachers:
                search.add_relation_sets(self.estimator.ranked_sets)
            elif is_updated and max(schedule.teacher_rate, schedule.network_rate) < SUFFICIENT_RATE:
                self._offer_relation_set(search, [relation_set])
            elif schedule.teacher_episode_count >= self.next_offer_count and not schedule.is_tuning:
                self.next_offer_count = schedule.teacher_episode_count + OFFER_INTERVAL
                if max(schedule.teacher_rate, schedule.network_rate) < MAX_OFFER_RATE:
                    self._offer_relation_set(search, self.estimator.ranked_sets[:MAX_OFFERED_SETS])
            if schedule.teacher_rate > RELIABLE_RATE and search.best is not search.replay:
                relation_set = search.best.relation_set or relation_set
        if relation_set is not self.buffer.relation_set:
            self.buffer.relation_set = relation_set
            self.policy.actor.encoder.add_relations(relation_set)

    def _offer_relation_set(self, search: TeacherSearch, relation_sets: list[RelationSet]) -> None:
        """Give a trial to the first of ``relation_sets`` that is new."""
        if new_sets := [relation_set for relation_set in relation_sets if not search.has_tried(relation_set)]:
            search.add_relation_sets(new_sets[:1])
            self.schedule.extend_trial()

    def _update_labels(self) -> None:
        """Teachers solve a task in different ways, and the average of their labels may not solve it."""
        schedule, search = self.schedule, self.schedule.search
        if search is None or search.best is self.cloned_candidate or not schedule.is_teacher_ahead:
            return
        if schedule.teacher_rate > RELIABLE_RATE and len(search.best.labeled_episodes) >= MIN_LABELED_EPISODES:
            self.labels.replace_episodes(search.best.labeled_episodes)
            self.cloned_candidate, schedule.measurement_count = search.best, 0

    def _update_clock(self) -> None:
        """The actor can match a teacher that follows a clock only with a clock."""
        schedule, search = self.schedule, self.schedule.search
        if search is None or schedule.teacher_episode_count < EXCLUSIVE_EPISODES or not schedule.is_teacher_ahead:
            return
        min_rate = MIN_MANIPULATION_CLOCK_RATE if search.statistics.is_manipulated.any() else MIN_CLOCK_RATE
        min_rate -= CLOCK_HYSTERESIS * self.policy.actor.encoder.uses_clock
        clock_rate = max(candidate.lower_success_rate for candidate in search.candidates if candidate.uses_clock)
        # Without relations every teacher follows a clock, so there is no alternative to compare with.
        needs_clock = clock_rate > min_rate or not self.estimator.ranked_sets[0].relations
        if not search.best.uses_clock:
            # Among mediocre teachers the best is partly chance, and the clock keeps the critic close to the demonstration.
            margin = CLOCK_HYSTERESIS * (1 + self.policy.actor.encoder.uses_clock)
            needs_clock &= schedule.teacher_rate < min(MIN_DAGGER_RATE, clock_rate + margin)
        self._set_clock(self.config.use_clock and needs_clock)

    def _set_clock(self, uses_clock: bool) -> None:
        """A change gives the features another meaning, so both networks restart."""
        encoder, demo = self.policy.actor.encoder, self.demos[0]
        if uses_clock == encoder.uses_clock:
            return
        if uses_clock:
            encoder.set_clock(demo.obs[:-1], demo.actions, self.labels.measure_deviations(demo.obs))
        else:
            encoder.set_clock(demo.obs[:0], demo.actions[:0], np.ones(encoder.observation_size))
        self.policy.reset_networks()
        self.schedule.network_successes.clear()
        self.schedule.measurement_count = 0
        self.due_cloning_updates += PRETRAINING_UPDATES * self.is_encoder_fitted

    def state_dict(self) -> dict[str, Any]:
        return {"labels": self.labels.state_dict(), "is_encoder_fitted": self.is_encoder_fitted}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.labels.load_state_dict(state["labels"])
        self.is_encoder_fitted = state["is_encoder_fitted"]


def _check_setup(context: TrainingContext) -> None:
    model: Any = context.model
    if not context.demo_episodes:
        raise ValueError(
            f"RelationalPolicy requires a demonstration, but {type(context.wrapper).__name__} has none. Pass demos=... to "
            "a single reward wrapper, or use GuidedPolicy."
        )
    if model.ent_coef_optimizer is not None or model.use_sde:
        raise ValueError(
            "RelationalPolicy requires a fixed `ent_coef`, which weighs behavior cloning, and no gSDE, got "
            f"ent_coef={model.ent_coef!r} and use_sde={model.use_sde}. Pass ent_coef=1.0."
        )
    for wrapper in context.pipeline.wrappers:
        if getattr(wrapper, "norm_obs", True):
            raise ValueError(
                f"RelationalPolicy requires raw observations, but {type(wrapper).__name__} changes them. Remove that "
                "wrapper: the policy standardizes its own inputs."
            )
