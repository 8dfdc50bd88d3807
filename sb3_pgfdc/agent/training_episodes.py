"""The outcomes of the latest training episodes, which give a learning curve at no cost in env steps."""

from collections import deque
from collections.abc import Callable

from sb3_pgfdc.agent.evaluation import Evaluation
from sb3_pgfdc.common.success import EpisodeOutcome, OutcomeRecorder
from sb3_pgfdc.common.success_evidence import SuccessReport
from sb3_pgfdc.common.transitions import TrainingStep

RECENT_EPISODES = 20


class TrainingEpisodeLog:
    """
    Record the task rewards and the success flags of the training episodes.

    :param n_envs: Number of training envs
    :param max_episodes: Maximum number of episodes in a result of ``pop_episodes``, unless there are more envs
    :param assess: Result of ``make_assessor``
    :ivar max_reward: Largest task reward in the completed episodes, or 0 if none was positive
    """

    def __init__(self, n_envs: int, max_episodes: int, assess: Callable[..., SuccessReport]) -> None:
        self.assess, self.max_reward = assess, 0.0
        self._recorders = [OutcomeRecorder() for _ in range(n_envs)]
        self._outcomes_by_env: list[deque[EpisodeOutcome]] = [
            deque(maxlen=max(max_episodes // n_envs, 1)) for _ in range(n_envs)
        ]
        self._recent_outcomes: deque[EpisodeOutcome] = deque(maxlen=RECENT_EPISODES)

    def add_step(self, step: TrainingStep) -> None:
        batch = step.batch
        for index, (reward, info, is_done) in enumerate(zip(batch.rewards.tolist(), step.infos, batch.dones, strict=True)):
            self._recorders[index].add_step(reward, info)
            if is_done:
                outcome = self._recorders[index].get_outcome(bool(batch.terminated[index]))
                self.max_reward = max(self.max_reward, outcome.max_reward, outcome.final_reward)
                self._outcomes_by_env[index].append(outcome)
                self._recent_outcomes.append(outcome)
                self._recorders[index] = OutcomeRecorder()

    def assess_recent_episodes(self) -> Evaluation:
        """Return the last ``RECENT_EPISODES`` episodes, among which short ones may be overrepresented."""
        outcomes = list(self._recent_outcomes)
        return Evaluation(outcomes, self.assess(outcomes, max_training_reward=self.max_reward), self.assess)

    def pop_episodes(self) -> Evaluation | None:
        """
        Return the latest episodes since the previous result, or ``None`` unless each env has completed one.

        Each env contributes equally many, because successes may end while failures are still running.
        """
        count = min(map(len, self._outcomes_by_env))
        if count == 0:
            return None
        outcomes = [env_outcomes[index] for index in range(-count, 0) for env_outcomes in self._outcomes_by_env]
        for env_outcomes in self._outcomes_by_env:
            env_outcomes.clear()
        return Evaluation(outcomes, self.assess(outcomes), self.assess)
