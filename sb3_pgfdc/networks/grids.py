"""Policy encoders for categorical grids and pixel images."""

import math

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.common.spaces import get_grid_shape, to_channels_last

CELL_DIM, DENSE_DIM, POOLED_DIM = 12, 128, 32
GRID_FEATURES_DIM = DENSE_DIM + POOLED_DIM
PATCH_SIDE, PATCH_HIDDEN_DIM = 8, 32
MIN_AGENT_DETECTION_ROWS = 64


class CellAggregator(nn.Module):
    """
    Aggregates one vector per cell into ``GRID_FEATURES_DIM`` features, through two branches.

    The dense branch (``flat``) distinguishes exact states. The pooled branch takes the maximum over cells of a content
    term (``what``) plus a position term (``where``), and so generalizes between nearby positions.

    :param height: Number of rows of cells
    :param width: Number of columns of cells
    """

    offsets: th.Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.flat = nn.Linear(height * width * CELL_DIM, DENSE_DIM)
        self.what, self.where = nn.Linear(CELL_DIM, POOLED_DIM), nn.Linear(6, POOLED_DIM, bias=False)
        self.offset_scale = 2 / max(height, width)
        self.register_buffer("offsets", th.cartesian_prod(th.arange(height) - height // 2, th.arange(width) - width // 2))

    def forward(self, cells: th.Tensor, offsets: th.Tensor | None = None) -> th.Tensor:
        """
        :param cells: Shape ``(batch, height * width, CELL_DIM)``
        :param offsets: Position of each cell relative to the agent. ``None`` uses the center of the grid.
        """
        offsets = (self.offsets if offsets is None else offsets).float()
        position_features = th.cat([offsets * self.offset_scale, offsets.abs() * self.offset_scale, offsets.sign() / 2], -1)
        pooled = (self.what(cells) + self.where(position_features)).max(1).values
        return th.cat([self.flat(cells.flatten(1)), pooled], 1).relu()


class CategoricalGridEncoder(nn.Module):
    """
    Embeds the category id of each channel, and sums the embeddings of each cell.

    :param space: Integer ``Box`` whose channel axis is first, last or absent
    :param center_on_agent: Whether to look for the agent and center the grid on it. The agent is the category that occurs
        exactly once in every observation and at the most positions.
    """

    avatar: th.Tensor
    channel_offsets: th.Tensor
    grid_size: th.Tensor

    def __init__(self, space: spaces.Box, center_on_agent: bool = True) -> None:
        super().__init__()
        height, width, channels = get_grid_shape(space.shape)
        self.center_on_agent = center_on_agent
        self.min_category = int(space.low.min())
        self.n_categories = int(space.high.max()) - self.min_category + 1
        self.vectors = nn.Parameter(0.3 * th.randn(channels * self.n_categories, CELL_DIM))
        self.cells = CellAggregator(height, width)
        self.register_buffer("channel_offsets", th.arange(channels) * self.n_categories, persistent=False)
        self.register_buffer("grid_size", th.tensor([height, width]), persistent=False)
        # Whether the detection has run, and the agent's index in the embedding table `vectors`, or -1.
        self.register_buffer("avatar", th.tensor([0, -1]))

    def _get_embedding_indices(self, grids: th.Tensor) -> th.Tensor:
        categories = to_channels_last(grids).flatten(1, 2).long() - self.min_category
        return categories.clamp(0, self.n_categories - 1) + self.channel_offsets

    def update(self, grids: th.Tensor) -> None:
        """
        Detect the agent's category, from the first batch that is large enough.

        :param grids: Batch of observations
        """
        if not self.center_on_agent or self.avatar[0] or len(grids) < MIN_AGENT_DETECTION_ROWS:
            return
        self.avatar[0] = 1
        indices, max_position_count = self._get_embedding_indices(grids), 2
        for candidate in indices[0].unique():
            is_present = (indices == candidate).any(2)
            position_count = int(is_present.any(0).sum())
            if (is_present.sum(1) == 1).all() and position_count > max_position_count:
                self.avatar[1], max_position_count = candidate, position_count

    def forward(self, grids: th.Tensor) -> th.Tensor:
        indices, offsets = self._get_embedding_indices(grids), None
        if self.avatar[1] >= 0:
            # A cyclic shift keeps every cell, and the offsets remain the true distances from the agent.
            agent_cell = (indices == self.avatar[1]).any(2).byte().argmax(1)
            agent_position = self.cells.offsets[agent_cell, None] + self.grid_size // 2
            positions = (self.cells.offsets + agent_position) % self.grid_size
            indices = indices.gather(1, (positions[..., :1] * self.grid_size[1] + positions[..., 1:]).expand_as(indices))
            offsets = positions - agent_position
        # embedding_bag has no second derivative, which TRPO requires.
        cells = self.vectors.index_select(0, indices.permute(2, 0, 1).flatten()).view(indices.shape[2], -1).sum(0)
        return self.cells(cells.view(indices.shape[0], -1, CELL_DIM).relu(), offsets)


class PixelPatchEncoder(nn.Module):
    """
    Splits an image into square patches, and maps each patch to a cell vector with a shared MLP.

    :param space: ``Box`` whose channel axis is first, last or absent
    """

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        height, width, channels = get_grid_shape(space.shape)
        self.input_shape = space.shape
        # In a tile-based image, the tile size divides both sides.
        divisors = [side for side in range(PATCH_SIDE // 2, 2 * PATCH_SIDE + 1) if not math.gcd(height, width) % side]
        self.patch_side = min(divisors, key=lambda side: abs(side - PATCH_SIDE), default=PATCH_SIDE)
        self.n_rows, self.n_columns = math.ceil(height / self.patch_side), math.ceil(width / self.patch_side)
        self.padding = (0, -width % self.patch_side, 0, -height % self.patch_side)
        self.patch = nn.Sequential(
            nn.Linear(self.patch_side**2 * channels, PATCH_HIDDEN_DIM),
            nn.ReLU(),
            nn.Linear(PATCH_HIDDEN_DIM, CELL_DIM),
            nn.ReLU(),
        )
        self.cells = CellAggregator(self.n_rows, self.n_columns)

    def forward(self, images: th.Tensor) -> th.Tensor:
        x = to_channels_last(images.view(-1, *self.input_shape)).permute(0, 3, 1, 2)
        if any(self.padding):
            x = F.pad(x, self.padding)
        x = x.reshape(x.shape[0], -1, self.n_rows, self.patch_side, self.n_columns, self.patch_side)
        patches = x.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)
        return self.cells(self.patch(patches))
