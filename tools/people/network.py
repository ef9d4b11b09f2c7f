"""The network of `edgegait.vision.classifier` in PyTorch, what varies its crops, and its export to int8."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edgegait.native.linear import Linear
from edgegait.vision.classifier import COLUMNS, CONVOLUTIONS, MOST_PEOPLE, ROWS

CHANNELS, HIDDEN = (3, 16, 32, 32, 48), 64
BLIND = 0.15  # the share of crops that lose their pictures, besides those that were of masks


def network():
    layers = []
    for inputs, outputs, (size, stride) in zip(CHANNELS, CHANNELS[1:], CONVOLUTIONS, strict=False):
        layers += [
            nn.Conv2d(inputs, outputs, size, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    cells = ROWS * COLUMNS // 64
    layers += [nn.Flatten(), nn.Dropout(0.1), nn.Linear(cells * CHANNELS[-1], HIDDEN, bias=False)]
    layers += [nn.BatchNorm1d(HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, MOST_PEOPLE + 1)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def varied(inputs):
    """(crops, 3, ROWS, COLUMNS), mirrored, stretched, leant, with other contrast and with holes."""
    count = len(inputs)
    affine = torch.eye(2, 3) + torch.randn(count, 2, 3) * torch.tensor(
        [[0.07, 0.05, 0.03], [0.02, 0.02, 0.015]]
    )
    affine[:, :, 0] *= torch.randint(2, (count, 1)) * 2 - 1
    grid = functional.affine_grid(affine, inputs.shape, align_corners=False)
    inputs = functional.grid_sample(inputs, grid, padding_mode="border", align_corners=False)
    inputs[:, 1:] *= (0.25 * torch.randn(count, 1, 1, 1)).exp() * (torch.rand(count, 1, 1, 1) > BLIND)
    holes = functional.interpolate(torch.randn(count, 1, 12, 5), (ROWS, COLUMNS), mode="bilinear")
    holes = (4 * (holes - 0.7 - 5 * torch.rand(count, 1, 1, 1))).clamp(0, 1) * (inputs[:, :1] > 0)
    inputs[:, :2] *= 1 - holes
    return inputs.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def restore(layers, file, inputs):
    """The reverse of `export`. The `inputs` give each batch norm the mean and spread that it must undo."""
    arrays, number = np.load(file), 0
    for index, layer in enumerate(layers):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            stored, number = Linear.read(arrays, str(number)), number + 1
            weights, bias = torch.from_numpy(stored.weights).float(), torch.from_numpy(stored.bias)
            if layer.bias is None:
                channels = CHANNELS[number - 1]
                weights = weights.view(len(weights), -1, channels).transpose(1, 2).reshape(layer.weight.shape)
            layer.weight.copy_(weights)
            if layer.bias is None:
                values, norm = layer(inputs).transpose(0, 1).flatten(1), layers[index + 1]
                norm.weight.copy_(values.std(1))
                norm.bias.copy_(values.mean(1) + bias)
            else:
                layer.bias.copy_(bias)
        inputs = layer(inputs)


def export(layers, file):
    """Each batch norm is folded into the layer before it, and channels are put last."""
    arrays, shape = {}, (-1, CHANNELS[-1], ROWS // 8, COLUMNS // 8)
    weighted = [n for n, layer in enumerate(layers) if isinstance(layer, nn.Conv2d | nn.Linear)]
    for number, index in enumerate(weighted):
        weights, bias = layers[index].weight, layers[index].bias
        if bias is None:
            norm = layers[index + 1]
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            weights = (weights if weights.ndim == 4 else weights.view(shape)).permute(0, 2, 3, 1)
            weights, bias = weights.flatten(1) * gain[:, None], norm.bias - gain * norm.running_mean
        arrays |= Linear.quantise(weights.detach().numpy(), bias.detach().numpy()).arrays(str(number))
    np.savez_compressed(file, **arrays)
