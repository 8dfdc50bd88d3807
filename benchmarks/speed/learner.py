"""Times the updates of ``RelationalPolicy`` against those of SAC's own policy with the same hidden layers and batch size."""

from time import process_time
from typing import Any

from stable_baselines3 import SAC

from benchmarks.robots.demonstrators import record_demonstrations
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc import IntrinsicRewardCallback, make_agent

TASK_NAME = "PlanarArm-v0"
COLLECTED_STEPS = 2000
# The two models take turns, so that a change in the machine's load affects both.
TURN_COUNT, UPDATES_PER_TURN = 10, 50


class UpdateTimerCallback(IntrinsicRewardCallback):
    """
    At the end of training, while the learner is still attached, times further updates of the model and of ``baseline``.

    :ivar seconds: CPU time of each of the two
    """

    def __init__(self, baseline: SAC) -> None:
        super().__init__()
        self.baseline, self.seconds = baseline, [0.0, 0.0]

    def _on_training_end(self) -> None:
        models: list[Any] = [self.model, self.baseline]
        for _ in range(TURN_COUNT):
            for index, model in enumerate(models):
                start_time = process_time()
                for _ in range(UPDATES_PER_TURN):
                    model.train(gradient_steps=1, batch_size=model.batch_size)
                self.seconds[index] += process_time() - start_time
        super()._on_training_end()


def compare_learner_with_sac(seed: int) -> tuple[float, float]:
    """An update samples a batch, and trains the critics and the actor. Without a teacher, the learner skips none."""
    task = get_robot_task(TASK_NAME)
    demos = record_demonstrations(task.make_env(), seed)
    model: Any = make_agent(task.env_id, demos, seed=seed, teacher="none")
    sizes: dict[str, Any] = dict(batch_size=model.batch_size, policy_kwargs={"net_arch": model.policy.net_arch})
    baseline = SAC("MlpPolicy", task.make_env(), learning_starts=COLLECTED_STEPS, seed=seed, device="cpu", **sizes)
    callback = UpdateTimerCallback(baseline.learn(COLLECTED_STEPS))
    model.learn(COLLECTED_STEPS, callback)
    return callback.seconds[0], callback.seconds[1]
