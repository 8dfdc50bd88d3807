"""The end of a run at the point where its network is confirmed to solve the task."""

from statistics import fmean

from sb3_pgfdc.agent.evaluation import Evaluation
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.validation import CONFIRMATION_EPISODES, Validator, has_action_modes

# A validation is attempted at this success rate in the network's latest training episodes.
TRIGGER_SUCCESS_RATE, TRIGGER_EPISODES = 0.8, 10
# Exploration noise can hide a network's success, so an attempt is also made after this fraction of the run without one.
MAX_ATTEMPT_INTERVAL = 0.25
# After an attempt, the step count must grow by this factor.
MIN_STEP_GROWTH = 1.1
# No attempt is made after this fraction of the run, which leaves steps for the decisions at its end.
LAST_ATTEMPT = 0.9


class EarlyStopping:
    """
    Decide when to validate the network, and keep the validation that confirms it.

    :param validator: Runs the validation episodes
    :param total_timesteps: The upper limit of the run
    :param deterministic: The action mode. ``None`` alternates between the two.
    :ivar confirmation: The validation episodes that confirmed the network
    """

    def __init__(self, validator: Validator, total_timesteps: int, deterministic: bool | None) -> None:
        self.validator, self.total_timesteps, self.deterministic = validator, total_timesteps, deterministic
        self.attempt_count = self.last_attempt_step = 0
        self.confirmation: Evaluation | None = None

    def is_attempt_due(self, step: int, recent_episodes: Evaluation, network_successes: list[bool] | None) -> bool:
        """
        Return whether a validation is likely to succeed, and fits into the budget.

        :param step: Training steps so far
        :param recent_episodes: The latest training episodes
        :param network_successes: Success of the network's own episodes. ``None`` if all episodes are the network's.
        """
        successes = recent_episodes.successes
        if successes is None or not successes.any():
            return False
        if not MIN_STEP_GROWTH * self.last_attempt_step <= step <= LAST_ATTEMPT * self.total_timesteps:
            return False
        if self.validator.available_steps < 1.1 * CONFIRMATION_EPISODES[0] * recent_episodes.lengths[successes].mean():
            return False
        latest_successes = (list(successes) if network_successes is None else network_successes)[-TRIGGER_EPISODES:]
        is_overdue = step - self.last_attempt_step >= MAX_ATTEMPT_INTERVAL * self.total_timesteps
        return is_overdue or fmean(latest_successes or [False]) >= TRIGGER_SUCCESS_RATE

    def attempt_confirmation(self, step: int, agent: TrainedAgent) -> bool:
        """
        Validate the network, and return whether it is confirmed.

        :param step: Training steps so far
        :param agent: The agent. Its ``deterministic`` is set to the mode that was validated.
        """
        if self.deterministic is None:
            agent.deterministic = self.attempt_count % 2 == 0 or not has_action_modes(agent)
        self.attempt_count, self.last_attempt_step = self.attempt_count + 1, step
        self.confirmation = self.validator.confirm_network(agent)
        return self.confirmation is not None
