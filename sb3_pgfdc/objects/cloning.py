"""Behavior cloning of the target selection, on stored encodings."""

from collections import deque
from statistics import median_high

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import RingBuffer
from sb3_pgfdc.networks.optimization import take_gradient_step
from sb3_pgfdc.objects.encoder import ObjectEncoding
from sb3_pgfdc.objects.networks import DISCRETE_GAIN, TargetSelector
from sb3_pgfdc.training.cloning.trajectories import remove_loops

BUFFER_SIZE, BATCH_SIZE = 2000, 256
LEARNING_RATE = 0.1
LENGTH_WINDOW_EPISODES = 20
# A step of a demonstration counts as much as this many of the agent's.
DEMO_WEIGHT = 3
# Both are relative to the loss of one step.
SPARSITY_PENALTY, BIAS_PENALTY = 0.1, 0.05
# The assumed standard deviation of a continuous action around the steering.
ACTION_STD = 0.5


class SelectorCloner:
    """
    Fit a ``TargetSelector`` to the demonstrations and the latest successful episodes, by penalized maximum likelihood.

    The target of a step is not observed, so the likelihood is that of a mixture of experts, with one expert per object.

    :param selector: The module to fit
    :param is_discrete: Whether the actions are ``Discrete``
    :param rng: Generator for sampling batches
    """

    def __init__(self, selector: TargetSelector, is_discrete: bool, rng: np.random.Generator) -> None:
        self.selector, self.is_discrete, self.rng = selector, is_discrete, rng
        self.optimizer = th.optim.Adam(selector.parameters(), LEARNING_RATE, eps=1e-4, fused=True)
        self.success_lengths: deque[int] = deque(maxlen=LENGTH_WINDOW_EPISODES)
        self.demo_steps, self.agent_steps = RingBuffer(BUFFER_SIZE), RingBuffer(BUFFER_SIZE)

    def add_episode(self, encoding: ObjectEncoding, actions: np.ndarray, is_demo: bool) -> None:
        """
        Store the steps of a success without its loops, unless it is slower than most. Both would reinforce a wrong target.

        :param encoding: Its observations, including the last one
        :param actions: Its actions, one-hot or in [-1, 1]
        :param is_demo: Whether it is a demonstration
        """
        if not is_demo:
            self.success_lengths.append(len(actions))
            if len(actions) > median_high(self.success_lengths):
                return
        # Unlike the observations, these repeat in spite of noise and of objects that move by themselves.
        states = np.hstack([np.floor(encoding.position.numpy(force=True)), encoding.context.numpy(force=True).round()])
        steps = remove_loops(states[:-1] + 0)  # The addition removes the sign of negative zeros.
        columns = [*(part.numpy(force=True) for part in encoding[:-1]), actions.astype(np.float32)]
        (self.demo_steps if is_demo else self.agent_steps).add(*(column[steps] for column in columns))

    def _sum_losses(self, steps: RingBuffer) -> th.Tensor:
        """Estimate the sum of the negative log-likelihoods of ``steps``."""
        columns = steps.sample(BATCH_SIZE, self.rng, BUFFER_SIZE) if len(steps) > BATCH_SIZE else steps.columns
        *parts, actions = (self.selector.is_stationary.new_tensor(column[: len(steps)]) for column in columns)
        logits, outputs = self.selector.compute_options(ObjectEncoding._make([*parts, actions[:, :0]]))
        if self.is_discrete:
            log_likelihoods = ((DISCRETE_GAIN * outputs).log_softmax(2) * actions[:, None]).sum(2)
        else:
            log_likelihoods = -(outputs - actions[:, None]).square().sum(2) / (2 * ACTION_STD**2)
        return -len(steps) * (logits.log_softmax(1) + log_likelihoods).logsumexp(1).mean()

    def _compute_penalty(self, step_count: int) -> th.Tensor:
        """A group lasso leaves few features of the context in use. It grows as the evidence of a chance correlation does."""
        layers = self.selector.target_net, self.selector.stationary_net
        feature_norms = th.cat([(layer.weight.square().sum(0) + 0.01).sqrt() for layer in layers])
        biases = th.cat([layer.bias for layer in layers])
        return SPARSITY_PENALTY * step_count**0.5 * feature_norms.sum() + BIAS_PENALTY * biases.square().sum()

    def run_updates(self, update_count: int) -> None:
        sources = [(steps, weight) for steps, weight in ((self.demo_steps, DEMO_WEIGHT), (self.agent_steps, 1)) if len(steps)]
        step_count = sum(weight * len(steps) for steps, weight in sources)
        for _ in range(update_count if sources else 0):
            loss = self._compute_penalty(step_count) + sum(weight * self._sum_losses(steps) for steps, weight in sources)
            take_gradient_step(self.optimizer, loss / step_count)
