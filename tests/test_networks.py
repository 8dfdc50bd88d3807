"""Layers and encoders against the equivalent torch and NumPy operations."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.networks.convolutions import PatchConv
from sb3_pgfdc.networks.dynamics import EMBEDDING_CONVS
from sb3_pgfdc.networks.encoders import GRID_CONVS, PIXEL_CONVS, ObservationEncoder
from sb3_pgfdc.networks.grids import DENSE_DIM, GRID_FEATURES_DIM, CategoricalGridEncoder, PixelPatchEncoder
from sb3_pgfdc.networks.inputs import ImagePreprocessor
from sb3_pgfdc.networks.layers import build_conv_net
from sb3_pgfdc.networks.neighbors import NearestNeighborMemory
from sb3_pgfdc.rewards.discriminator import DISCRIMINATOR_CONVS

GRID_SPACE = spaces.Box(0, 9, (6, 9), np.int64)
AGENT_ID, COIN_ID = 7, 3


def run_reference_convolutions(network, specs, images):
    """Apply the weights of ``network`` with ``F.conv2d``, and pool after the activation."""
    x = images.permute(0, 3, 1, 2)
    for layer, activation, spec in zip(network[::2], network[1::2], specs, strict=True):
        if isinstance(layer, PatchConv):
            weight = th.zeros(spec.filters, spec.kernel**2, x.shape[1])
            weight[:, layer.kernel_mask] = layer.linear.weight.view(spec.filters, -1, x.shape[1])
            weight, bias = weight.view(spec.filters, spec.kernel, spec.kernel, -1).permute(0, 3, 1, 2), layer.linear.bias
        else:
            weight, bias = layer.conv.weight, layer.conv.bias
        x = activation(F.conv2d(x, weight, bias, spec.stride, spec.padding))
        x = F.max_pool2d(x, 2) if spec.pool else x
    return x.permute(0, 2, 3, 1).flatten(1)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ELU])
@pytest.mark.parametrize(
    ("shape", "specs"),
    [
        *(
            (shape, specs)
            for shape in [(7, 7, 3), (9, 12, 1), (20, 19, 2)]
            for specs in (GRID_CONVS, EMBEDDING_CONVS, DISCRIMINATOR_CONVS)
        ),
        ((40, 36, 3), PIXEL_CONVS),
    ],
)
def test_conv_net_matches_conv2d(shape, specs, activation):
    """Binary inputs with duplicate rows cover ties in max pooling and the deduplication."""
    network, output_dim = build_conv_net(shape, specs, activation)
    images, output_gradient = (th.rand(3, *shape) < 0.1).float()[[0, 1, 0, 2, 1] * 13], th.randn(65, output_dim) / 13
    expected, actual = run_reference_convolutions(network, specs, images), network(images.flatten(1))
    th.testing.assert_close(actual, expected)
    th.testing.assert_close(network.eval()(images.flatten(1)), expected)
    gradients = (th.autograd.grad(output, list(network.parameters()), output_gradient) for output in (actual, expected))
    th.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_pixel_encoder_supports_parameters_to_vector():
    encoder = ObservationEncoder(spaces.Box(0, 255, (40, 36, 3), np.uint8))
    expected_count = (3 * 64 + 1) * 16 + (16 * 16 + 1) * 32 + (32 * 9 + 1) * 32
    assert len(nn.utils.parameters_to_vector(encoder.parameters())) == expected_count


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_image_preprocessor_is_independent_of_channel_order(channels):
    images = np.random.default_rng(0).integers(256, size=(2, 40, 36, channels), dtype=np.uint8)
    for batch in (images, images.transpose(0, 3, 1, 2)):
        preprocessor = ImagePreprocessor(spaces.Box(0, 255, batch.shape[1:], np.uint8))
        assert np.allclose(preprocessor(th.as_tensor(batch)), images.reshape(2, -1) / 255)


@pytest.mark.parametrize("row_count", [3, 64, 65, 3000])
def test_nearest_neighbors_match_full_sort(row_count):
    features, queries = th.randn(2, row_count, 4), th.randn(2, 3, 4)
    memory = NearestNeighborMemory(2, 4, th.device("cpu"))
    memory.write_features(th.arange(row_count).expand(2, -1), features, row_count)
    smallest = np.sort(np.square(features[:, None].numpy() - queries[:, :, None].numpy()).sum(3))[..., :5]
    expected = np.pad(smallest, ((0, 0), (0, 0), (0, 5 - smallest.shape[2])), constant_values=np.inf)
    assert np.sort(memory.find_squared_distances(queries, 5, row_count)) == pytest.approx(expected, abs=1e-5)


def make_grid(agent_position, coin_position):
    grid = th.zeros(6, 9)
    grid[agent_position], grid[coin_position] = AGENT_ID, COIN_ID
    return grid


def make_moving_agent_grids():
    return th.stack([make_grid((step % 5, step % 7), (5, 8)) for step in range(64)])


def is_translation_invariant(encoder):
    grids = th.stack([make_grid((1, 1), (2, 3)), make_grid((3, 5), (4, 7))])
    return th.allclose(*encoder(grids)[:, :DENSE_DIM], atol=1e-5)


@pytest.mark.parametrize("center_on_agent", [True, False])
def test_grid_encoder_centers_on_agent(center_on_agent):
    encoder = CategoricalGridEncoder(GRID_SPACE, center_on_agent)
    assert not is_translation_invariant(encoder)
    encoder.update(make_moving_agent_grids())
    assert encoder.avatar[1] == (AGENT_ID if center_on_agent else -1)
    assert is_translation_invariant(encoder) == center_on_agent


def test_grid_encoder_requires_agent_in_every_observation():
    encoder, grids = CategoricalGridEncoder(GRID_SPACE), make_moving_agent_grids()
    grids[9] = 0
    encoder.update(grids)
    assert encoder.avatar.tolist() == [1, -1]


@pytest.mark.parametrize("shape", [(56, 56, 3), (4, 84, 84), (37, 50), (210, 160, 3)])
def test_patch_encoder_covers_first_and_last_pixel(shape):
    images = th.zeros(3, np.prod(shape))
    images[1, 0] = images[2, -1] = 5
    blank_features, *marked_features = PixelPatchEncoder(spaces.Box(0, 255, shape, np.uint8))(images)
    assert blank_features.shape == (GRID_FEATURES_DIM,)
    assert not any(th.equal(blank_features, features) for features in marked_features)
