"""An actor and a critic with the methods that SAC calls. In updates they receive the encoder's features."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.common.transitions import Obs, get_leaves
from sb3_pgfdc.learner.encoder import RelationalEncoder

# Behavior cloning uses the Huber loss with this threshold. It averages conflicting labels less than the squared error does.
HUBER_DELTA = 0.1
TARGET_NOISE = 0.1
# With a clock, the network's output is scaled by this and added to the demonstrated action.
RESIDUAL_SCALE = 0.3
# The network that acts is an exponential moving average of the one that is trained.
AVERAGING_RATE = 0.02
SATURATION_PENALTY = 3.0


def flatten_tensors(obs: Obs) -> th.Tensor:
    """Convert a batch of tensors as ``flatten_batch`` converts arrays."""
    return th.cat([leaf.reshape(leaf.shape[0], -1).float() for leaf in get_leaves(obs)], 1)


class RegularizedActor(nn.Module):
    """
    A deterministic actor that is regularized towards successful actions instead of a uniform distribution.

    SAC minimizes ``ent_coef * log_prob - Q``. This actor returns its behavior cloning loss as ``log_prob``, which gives the
    objective of TD3+BC, and 0 in the critic's target.

    :param encoder: Encoder of the observations
    :param net_arch: Sizes of the hidden layers
    :ivar mu: The network that acts
    :ivar sample_labels: Returns features and their target actions. It is set during training.
    :ivar q_weight: Mean norm to which the critic's gradient with respect to the actions is scaled
    """

    optimizer: th.optim.Optimizer

    def __init__(self, encoder: RelationalEncoder, net_arch: list[int]) -> None:
        super().__init__()
        self.encoder, sizes = encoder, [encoder.features_dim, *net_arch]
        layers: list[nn.Module] = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
        layers[1:1] = [nn.LayerNorm(size) for size in net_arch[:1]]
        self.network = nn.Sequential(*layers, nn.Linear(sizes[-1], encoder.action_size))
        self.mu = deepcopy(self.network).requires_grad_(False)
        self.sample_labels: Callable[[], tuple[th.Tensor, th.Tensor]] | None = None
        self.q_weight = 0.0
        self.reset_parameters()

    @th.no_grad()
    def reset_parameters(self) -> None:
        """Initialize the network so that its output is close to 0."""
        for layer in self.network:
            if isinstance(layer, nn.Linear | nn.LayerNorm):
                layer.reset_parameters()
        for parameter in self.network[-1].parameters():
            parameter.mul_(0.01)
        self.mu.load_state_dict(self.network.state_dict())

    def set_training_mode(self, mode: bool) -> None:
        """Do nothing: no layer depends on the mode."""

    @th.no_grad()
    def update_average(self) -> None:
        th._foreach_lerp_(list(self.mu.parameters()), list(self.network.parameters()), AVERAGING_RATE)

    def _compute_outputs(self, network: nn.Module, features: th.Tensor) -> th.Tensor:
        outputs = network(features)
        return RESIDUAL_SCALE * outputs + features[:, -outputs.shape[1] :] if self.encoder.uses_clock else outputs

    def compute_actions(self, obs: th.Tensor, episode_steps: th.Tensor) -> th.Tensor:
        """Return the actions, in [-1, 1], for flat observations."""
        return self._compute_outputs(self.mu, self.encoder(obs, episode_steps)).clamp(-1, 1)

    def forward(self, obs: Obs, deterministic: bool = True) -> th.Tensor:
        if self.encoder.uses_clock:
            raise ValueError(
                "This actor depends on the episode's step, so it cannot be called with an observation alone. Use "
                "`sb3-pgfdc export`, sb3_pgfdc.load_agent(path), or predict() with `state` and `episode_start`."
            )
        flat_obs = flatten_tensors(obs)
        return self.compute_actions(flat_obs, flat_obs[:, 0])

    def compute_cloning_loss(self, extra_features: th.Tensor | None = None) -> tuple[th.Tensor, th.Tensor]:
        """Return the loss on a batch of labels, and the outputs for ``extra_features`` from the same forward pass."""
        assert self.sample_labels is not None
        features, labels = self.sample_labels()
        outputs = self._compute_outputs(
            self.network, features if extra_features is None else th.cat([features, extra_features])
        )
        predictions = outputs[: len(labels)]
        # Actions are clipped, so an output beyond a saturated label is no error.
        targets = th.where(predictions * labels > 1, th.where(labels.abs() > 0.999, predictions.detach(), labels), labels)
        return F.huber_loss(predictions, targets, reduction="sum", delta=HUBER_DELTA) / len(labels), outputs[len(labels) :]

    def action_log_prob(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        if not th.is_grad_enabled():
            actions = self._compute_outputs(self.network, features).clamp(-1, 1)
            return actions.add(th.randn_like(actions), alpha=TARGET_NOISE).clamp(-1, 1), actions.new_zeros(len(actions))
        loss, outputs = self.compute_cloning_loss(features)
        excess = outputs - outputs.detach().clamp(-1, 1)
        loss = loss + SATURATION_PENALTY * self.q_weight * excess.square().sum() / len(outputs)
        # The gradient passes through the clipping, and its norm is independent of the scale of the rewards.
        actions = outputs - excess.detach()
        actions.register_hook(lambda gradient: gradient * (self.q_weight / (gradient.norm(dim=1).sum() + 1e-12)))
        return actions, loss.expand(len(actions))


class EnsembleCritic(nn.Module):
    """
    Q-networks with layer normalization, evaluated together by batched matrix products.

    :param input_size: Number of features and action elements
    :param net_arch: Sizes of the hidden layers
    :param n_critics: Number of networks
    """

    optimizer: th.optim.Optimizer

    def __init__(self, input_size: int, net_arch: list[int], n_critics: int) -> None:
        super().__init__()
        sizes = list(pairwise([input_size, *net_arch, 1]))
        self.weights = nn.ParameterList(th.empty(n_critics, *shape) for shape in sizes)
        self.biases = nn.ParameterList(th.empty(n_critics, 1, output_size) for _, output_size in sizes)
        self._layers = list(zip(self.weights, self.biases, strict=True))
        self.reset_parameters()

    @th.no_grad()
    def reset_parameters(self) -> None:
        for weight, bias in self._layers:
            weight.normal_(0, weight.shape[1] ** -0.5)
            bias.zero_()
        self.weights[-1].mul_(0.01)

    def set_training_mode(self, mode: bool) -> None:
        """Do nothing: no layer depends on the mode."""

    def forward(self, features: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        # The actor's update needs no gradient of the critic's parameters.
        layers = [(weight.detach(), bias.detach()) for weight, bias in self._layers] if actions.requires_grad else self._layers
        hidden = th.cat([features, actions], 1).expand(len(layers[0][0]), -1, -1)
        for weight, bias in layers[:-1]:
            hidden = F.layer_norm(th.baddbmm(bias, hidden, weight), weight.shape[2:]).relu()
        weight, bias = layers[-1]
        return th.baddbmm(bias, hidden, weight).unbind()
