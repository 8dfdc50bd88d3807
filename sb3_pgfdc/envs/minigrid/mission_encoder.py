"""A hashed bag-of-words embedding of the mission."""

import torch as th
from torch import nn

from sb3_pgfdc.envs.minigrid.map_wrapper import MAX_WORDS, N_HASH_BUCKETS

# Adam changes a weight by about the learning rate per update. With these gains, a word is learned in a few hundred updates.
MISSION_GAIN, POSITION_GAIN, CONTEXT_GAIN = 16.0, 8, 0.4
FREQUENCY_UPDATE_RATE = 0.05
# One gate applies while the agent carries an object, the other while it does not.
N_GATES = 2


def trim_tokens(tokens: th.Tensor) -> th.Tensor:
    """Remove the columns that are padding in all missions of a batch."""
    return tokens[:, : max(int(tokens.amax(0).count_nonzero()), 1)]


def _get_bucket_indices(tokens: th.Tensor) -> th.Tensor:
    """Return the two hash buckets of each token, of shape ``(batch, n_words, 2)``."""
    tokens = tokens.long()
    return th.stack([tokens % N_HASH_BUCKETS, N_HASH_BUCKETS + tokens // N_HASH_BUCKETS], 2)


class MissionEncoder(nn.Module):
    """
    Encode a mission as a weighted sum of learned word embeddings.

    A word's weight decreases with the fraction of missions that contain it. It is multiplied by a learned gate, which depends
    on the word's position, on the preceding words, and on whether the agent carries an object.

    :param output_size: Size of the encoding
    :param gain: Scale of the encoding
    """

    def __init__(self, output_size: int, gain: float) -> None:
        super().__init__()
        self.output_size, self.gain = output_size, gain
        # The strings are the keys in saved models.
        self.register_parameter("slots", nn.Parameter(th.zeros(2 * N_HASH_BUCKETS, output_size + N_GATES)))
        self.register_parameter("places", nn.Parameter(th.zeros(MAX_WORDS, N_GATES)))
        self.register_buffer("shares", th.zeros(2 * N_HASH_BUCKETS))

    @property
    def bucket_embedding(self) -> th.Tensor:
        return self.get_parameter("slots")

    @property
    def position_embedding(self) -> th.Tensor:
        return self.get_parameter("places")

    @property
    def bucket_frequencies(self) -> th.Tensor:
        return self.get_buffer("shares")

    def update(self, tokens: th.Tensor) -> None:
        """Update the moving average of the fraction of missions that contain each bucket. Empty missions are ignored."""
        tokens = tokens[tokens[:, 0] > 0]
        if not len(tokens):
            return
        has_bucket = th.zeros(len(tokens), 2 * N_HASH_BUCKETS, device=tokens.device)
        has_bucket.scatter_(1, _get_bucket_indices(trim_tokens(tokens)).flatten(1), 1.0)
        self.bucket_frequencies.lerp_(has_bucket.mean(0), FREQUENCY_UPDATE_RATE if self.bucket_frequencies.any() else 1.0)

    def forward(self, tokens: th.Tensor, is_carrying: th.Tensor) -> th.Tensor | None:
        """
        Encode a batch of missions.

        :param tokens: Tokens of shape ``(batch, n_words)``
        :param is_carrying: Booleans of shape ``(batch, 1)``
        :return: ``None`` in place of zeros if no word has a weight, as in a task whose mission never changes
        """
        buckets = _get_bucket_indices(tokens)
        n_words = buckets.shape[1]
        word_weights = (1 - self.bucket_frequencies[buckets].amin(2)) * (tokens > 0)
        if not word_weights.any():
            return None
        word_weights = word_weights * word_weights.sum(1, keepdim=True).clamp(1).rsqrt()
        embeddings = self.bucket_embedding.index_select(0, buckets.flatten()).view(*buckets.shape, -1).sum(2)
        values, context_logits = embeddings.split([self.output_size, N_GATES], 2)
        gate_logits = CONTEXT_GAIN * context_logits.cumsum(1) + POSITION_GAIN * self.position_embedding[:n_words]
        gates = th.where(is_carrying, gate_logits[..., 0], gate_logits[..., 1]).sigmoid()
        return self.gain * ((gates * word_weights)[..., None] * values).sum(1)
