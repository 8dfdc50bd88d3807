"""Updates of one reward, either in this process (PGfDC's Algorithm 1) or in a child process (Algorithm 2)."""

import math
import os
import pickle
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from copy import deepcopy
from queue import Empty, SimpleQueue
from subprocess import PIPE
from typing import Any

import cloudpickle
import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.base import Reward

# SB3 does not notify callbacks when learn() raises, so a child process exits after this time without a request.
IDLE_TIMEOUT_SECONDS = 20
type Logs = list[dict[str, float]]


def update_reward(reward: Reward, batches: list[Transitions]) -> Logs:
    """Run one update per batch, and return the values to log."""
    logs = [reward.learn(batch) or {} for batch in batches]
    for key, value in (item for log in logs for item in log.items()):
        if not math.isfinite(value):
            raise FloatingPointError(f"The {key} of {type(reward).__name__} is {value}. Lower its learning rate.")
    return logs


class RewardLearner:
    """
    Updates a reward synchronously.

    :param reward: Reward to update
    :ivar is_busy: Whether submitted batches are still being processed
    """

    def __init__(self, reward: Reward) -> None:
        self.reward = reward
        self.is_busy = False
        self._logs: Logs = []

    def submit_batches(self, batches: list[Transitions]) -> None:
        self._logs += update_reward(self.reward, batches)

    def collect_results(self, wait: bool = False) -> Logs:
        """Apply the finished updates to ``reward`` and return their logs. With ``wait``, block until all have finished."""
        logs, self._logs = self._logs, []
        return logs

    def close(self) -> None:
        pass


class SubprocessRewardLearner(RewardLearner):
    """
    Updates a copy of the reward in a child process, while scoring continues with the last parameters received.

    The child exits when its input is closed, which includes this process being killed. It is a new interpreter, so the
    user's script needs no ``__main__`` guard, and it has its own session, so only the parent receives Ctrl-C.

    :param reward: Reward to update
    :param seed: Seed of torch in the child
    """

    def __init__(self, reward: Reward, seed: int) -> None:
        super().__init__(reward)
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._replies: SimpleQueue = SimpleQueue()
        self._thread = threading.Thread(target=self._run_children, args=(cloudpickle.dumps((reward, seed)),), daemon=True)
        self._thread.start()
        self.submit_batches([])

    def _run_children(self, setup_message: bytes) -> None:
        """Start a child whenever there is a request and no child is running."""
        command = [sys.executable, "-c", f"from {__name__} import serve_requests; serve_requests()"]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        while request := self._requests.get():
            self._child = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True)
            try:
                self._forward_requests(setup_message + request)
            except EOFError, OSError, pickle.UnpicklingError:
                self._replies.put(f"its process ended with exit code {self._child.wait()}.")
            self._child.kill()
            self._child.wait()

    def _forward_requests(self, request: bytes | None) -> None:
        assert self._child.stdin and self._child.stdout
        with suppress(Empty), self._child.stdin, self._child.stdout:
            while request:
                self._child.stdin.write(request)
                self._child.stdin.flush()
                self._replies.put(pickle.load(self._child.stdout))
                request = self._requests.get(timeout=IDLE_TIMEOUT_SECONDS)
            self._requests.put(None)

    def submit_batches(self, batches: list[Transitions]) -> None:
        self._requests.put(pickle.dumps((self.reward.state_dict(), batches)))
        self.is_busy = True

    def collect_results(self, wait: bool = False) -> Logs:
        if self._replies.empty() and not (wait and self.is_busy):
            return []
        reply, self.is_busy = self._replies.get(), False
        if isinstance(reply, str):
            raise RuntimeError(f"The asynchronous update of {type(self.reward).__name__} failed: {reply}")
        logs, state = reply
        self.reward.load_state_dict(state)
        return logs

    def close(self) -> None:
        self._requests.put(None)
        self._child.kill()
        self._thread.join()


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    return th.equal(first, second) if isinstance(first, th.Tensor) and isinstance(second, th.Tensor) else first == second


def serve_requests() -> None:
    """Entry point of the child. It answers each ``(state, batches)`` with ``(logs, changed_state)``, or with a traceback."""
    reply_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Output that a reward prints must not corrupt the replies.
    th.set_num_threads(1)

    def send_reply(message: Any) -> None:
        reply_stream.write(pickle.dumps(message))
        reply_stream.flush()

    try:
        reward, seed = pickle.load(sys.stdin.buffer)
        th.manual_seed(seed)
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            state, batches = pickle.load(sys.stdin.buffer)
            reward.load_state_dict(deepcopy(state))
            logs = update_reward(reward, batches)
            # Entries that the update did not change, such as visit counts, may be newer in the parent by now.
            send_reply((logs, {key: value for key, value in reward.state_dict().items() if not _are_equal(value, state[key])}))
    except Exception:
        with suppress(BrokenPipeError):
            send_reply(traceback.format_exc())
