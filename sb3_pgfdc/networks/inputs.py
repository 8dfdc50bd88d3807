"""Parameter-free conversion of the values of a space to flat float32 rows."""

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pgfdc.common.spaces import get_finite_bounds, is_channels_first, is_large_image


class BoxEncoder(nn.Module):
    """
    Flattens and scales the values of a ``Box``.

    :param space: Space of the inputs
    :param scale: Whether to map bounded elements to [-1, 1] and compress unbounded elements with ``asinh``
    """

    center: th.Tensor
    radius: th.Tensor
    is_bounded: th.Tensor

    def __init__(self, space: spaces.Box, scale: bool) -> None:
        super().__init__()
        low, high, is_bounded = get_finite_bounds(space)
        self.output_dim, self.scale, self.has_unbounded_elements = len(low), scale, not is_bounded.all()
        self.register_buffer("center", th.tensor((high + low) / 2).float(), persistent=False)
        self.register_buffer("radius", th.tensor((high - low) / 2).float(), persistent=False)
        self.register_buffer("is_bounded", th.tensor(is_bounded), persistent=False)

    def forward(self, values: th.Tensor) -> th.Tensor:
        x = values.reshape(-1, self.output_dim).float()
        if not self.scale:
            return x
        x = (x - self.center) / self.radius
        return th.where(self.is_bounded, x, x.asinh()) if self.has_unbounded_elements else x


class OneHotEncoder(nn.Module):
    """
    Concatenates one one-hot vector per discrete variable.

    :param space: Space of the inputs
    """

    offsets: th.Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        self.category_counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        self.output_dim = sum(self.category_counts)
        self.register_buffer("offsets", th.tensor(np.cumsum([0, *self.category_counts[:-1]])), persistent=False)

    def forward(self, values: th.Tensor) -> th.Tensor:
        indices = values.reshape(-1, len(self.category_counts)).long() + self.offsets
        return th.zeros(len(indices), self.output_dim, device=indices.device).scatter_(1, indices, 1.0)


class ImagePreprocessor(nn.Module):
    """
    Scales images and flattens them in ``(height, width, channels)`` order.

    :param space: A ``Box`` whose channel axis is first, last or absent
    """

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        assert isinstance(space, spaces.Box)
        self.is_channels_first = is_channels_first(space.shape)
        self.has_byte_range, self.is_large = bool(space.high.max() == 255), is_large_image(space)

    def forward(self, images: th.Tensor) -> th.Tensor:
        x = (images.permute(0, 2, 3, 1) if self.is_channels_first else images).flatten(1).float()
        if not self.has_byte_range:
            return x
        # A small image holds either category ids up to about 10 or colors up to 255. The square root suits both ranges.
        return x / 255 if self.is_large else x.sqrt()


def build_vector_encoder(space: spaces.Space, scale: bool = True) -> BoxEncoder | OneHotEncoder:
    """
    Build the encoder that flattens the values of a space.

    :param space: A ``Box``, ``Discrete``, ``MultiDiscrete`` or ``MultiBinary`` space
    :param scale: See ``BoxEncoder``
    """
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return OneHotEncoder(space)
    if isinstance(space, spaces.MultiBinary):
        return BoxEncoder(spaces.Box(0, 1, space.shape), scale=False)
    assert isinstance(space, spaces.Box)
    return BoxEncoder(space, scale)
