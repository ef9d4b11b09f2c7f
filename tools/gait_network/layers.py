"""The network of `edgegait.match.network` in PyTorch, and its export to int8."""

import numpy as np
import torch
from torch import nn

from edgegait.match.features import USUAL_PATH
from edgegait.match.linear import Linear
from edgegait.match.network import BANDS, EMBEDDINGS, Conditions

HARMONICS, PATH, HIDDEN, CONTEXT = 5, len(USUAL_PATH), 128, 96
FIRST, MIDDLE, LAST = 24, 48, 64  # channels
ROWS, COLUMNS = 8, 5  # of the last layer


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, 1, bias=False), nn.BatchNorm2d(outputs))


def dense(inputs, outputs, affine=True):
    return nn.Sequential(nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs, affine=affine))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = convolution(HARMONICS, FIRST, 4, 2), convolution(FIRST, MIDDLE, 3, 2)
        self.third, self.fourth = convolution(MIDDLE, MIDDLE, 3, 1), convolution(MIDDLE, LAST, 3, 2)
        self.path, self.modulation = nn.Linear(PATH, 32), nn.Linear(32, 2 * MIDDLE)
        self.modulation.weight.data *= 0.1
        sizes = [(band.stop - band.start) * COLUMNS * LAST for band in BANDS]
        self.hidden = nn.ModuleList(dense(size + PATH, HIDDEN) for size in sizes)
        self.embedding = nn.ModuleList(
            dense(size + HIDDEN, EMBEDDINGS[n], False) for n, size in enumerate(sizes)
        )
        self.whole = dense(len(BANDS) * HIDDEN + sum(EMBEDDINGS[:-1]), EMBEDDINGS[-1], False)
        self.context = dense(ROWS * LAST + len(BANDS) * HIDDEN + PATH, CONTEXT)
        self.conditions = nn.Linear(CONTEXT, len(Conditions._fields))
        self.dropout = nn.Dropout(0.1)

    def forward(self, images, path):
        def join(*inputs):
            return torch.cat([each.to(maps.dtype) for each in inputs], 1)

        maps = self.second(self.first(images).relu()).relu()
        gain, shift = self.modulation(self.path(path).relu())[:, :, None, None].chunk(2, 1)
        maps = maps * (1 + gain) + shift
        maps = self.fourth(maps + self.third(maps).relu()).relu()
        bands = [maps[:, :, band].flatten(1) for band in BANDS]
        hidden = [self.hidden[n](join(band, path)).relu() for n, band in enumerate(bands)]
        embeddings = [self.embedding[n](self.dropout(join(band, hidden[n]))) for n, band in enumerate(bands)]
        embeddings.append(self.whole(join(*hidden, *embeddings)))
        return embeddings, self.conditions(self.context(join(maps.mean(3).flatten(1), *hidden, path)).relu())


def export(network, file):
    """Each batch norm is folded into the layer before it."""
    arrays = {}
    for name, module in network.named_modules():
        if isinstance(module, nn.Sequential):
            layer, norm = module
            gain = (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
            weights, bias = layer.weight.flatten(1) * gain[:, None], -gain * norm.running_mean
            bias = bias + (norm.bias if norm.affine else 0)
        elif isinstance(module, nn.Linear) and module.bias is not None:
            weights, bias = module.weight, module.bias
        else:
            continue
        arrays |= Linear.quantise(weights.detach().numpy(), bias.detach().numpy()).arrays(name)
    np.savez_compressed(file, **arrays)
