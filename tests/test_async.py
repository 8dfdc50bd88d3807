"""Asynchronous reward training (PGfDC's Algorithm 2), with real child processes."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import sb3_pgfdc as pg
from tests.utils import (
    FAST_UPDATE_KWARGS,
    PROJECT_ROOT,
    RandomObservationEnv,
    RecordingReward,
    collect_random_episode,
    make_small_model,
    make_test_vec_env,
)

pytestmark = pytest.mark.slow
UNLIMITED_STEPS = 10**9


def get_learner_processes(parent=None):
    return [child for child in psutil.Process(parent).children() if "serve_requests()" in str(child.as_dict(["cmdline"]))]


class StopWhenCallback(BaseCallback):
    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def _on_step(self):
        return not self.condition()


def get_update_count(reward):
    return int(reward.optimizer.state_dict()["state"].get(0, {"step": 0})["step"])


def test_async_updates_and_checkpoint():
    """Each reward is updated in its own process, and a resumed run continues from the saved state."""
    first, second = (
        pg.VecPGfDC(
            make_test_vec_env(RandomObservationEnv), demos=collect_random_episode(RandomObservationEnv()), **FAST_UPDATE_KWARGS
        )
        for _ in range(2)
    )
    processes = []
    stop_callback = StopWhenCallback(
        lambda: min(map(get_update_count, first.rewards)) > 5 and not processes.extend(get_learner_processes())
    )
    make_small_model(first).learn(UNLIMITED_STEPS, [pg.IntrinsicRewardCallback(asynchronous=True), stop_callback]).save(
        "model"
    )
    assert len(processes) == 2 and not get_learner_processes()
    saved_counts = list(map(get_update_count, first.rewards))
    stop_on_update = StopWhenCallback(lambda: list(map(get_update_count, second.rewards)) != saved_counts)
    PPO.load("model", second).learn(UNLIMITED_STEPS, [pg.IntrinsicRewardCallback(asynchronous=True), stop_on_update])
    assert all(old <= new <= old + 1 for old, new in zip(saved_counts, map(get_update_count, second.rewards), strict=True))


class RaisingReward(RecordingReward):
    def learn(self, batch):
        raise KeyError("message from the child")


class SelfKillingReward(RecordingReward):
    def learn(self, batch):
        os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("reward", "message"), [(RaisingReward, "message from the child"), (SelfKillingReward, "exit code -9")]
)
def test_async_learner_failure(reward, message):
    """An exception or a signal in the child stops training with its cause."""
    with pytest.raises(RuntimeError, match=message):
        make_small_model(pg.VecIntrinsicReward(make_test_vec_env(RandomObservationEnv), reward(**FAST_UPDATE_KWARGS))).learn(
            UNLIMITED_STEPS, pg.IntrinsicRewardCallback(asynchronous=True)
        )


def test_async_child_exits_after_exception(monkeypatch):
    """If learn() raises and the program continues, the child exits after the idle timeout."""
    monkeypatch.setattr("sb3_pgfdc.training.learners.IDLE_TIMEOUT_SECONDS", 0.5)
    processes = []

    def raise_once_started():
        processes.extend(get_learner_processes())
        if processes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_small_model(pg.VecICM(make_test_vec_env(RandomObservationEnv))).learn(
            UNLIMITED_STEPS, [pg.IntrinsicRewardCallback(asynchronous=True), StopWhenCallback(raise_once_started)]
        )
    assert not psutil.wait_procs(processes, timeout=60)[1]


def test_async_child_exits_with_parent():
    """SIGKILL of the parent leaves no process."""
    script = (
        "from tests.test_async import *; env = pg.VecICM(make_test_vec_env(RandomObservationEnv), **FAST_UPDATE_KWARGS); "
        "report = StopWhenCallback(lambda: get_update_count(env.rewards[0]) and print(flush=True)); "
        "make_small_model(env).learn(UNLIMITED_STEPS, [pg.IntrinsicRewardCallback(asynchronous=True), report])"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=PROJECT_ROOT, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        processes = get_learner_processes(parent.pid)
        parent.kill()
    assert len(processes) == 1
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(processes, timeout=10)[1])
