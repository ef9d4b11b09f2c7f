"""The network of `edgegait.match.network` in PyTorch, and its export to int8."""

import numpy as np
import torch
from gait_network.samples import CHANNELS
from torch import nn
from torch.nn import functional

from edgegait.match.average import KEPT
from edgegait.match.network import BANDS, EMBEDDING, EMBEDDINGS, USUAL_PATH, Conditions
from edgegait.native.linear import Linear

PATH, HIDDEN, CONTEXT = len(USUAL_PATH), 64, 96
FIRST, MIDDLE, LAST = 32, 64, 96  # channels
ROWS, COLUMNS = 8, 5  # of the last layer


class Normed(nn.Module):
    """A dense layer or a convolution, and its batch norm. The weights are a matrix, as Muon needs."""

    def __init__(self, inputs, outputs, size=1, stride=0, affine=True):
        super().__init__()
        self.matrix = nn.Linear(inputs * size**2, outputs).weight
        self.norm = (nn.BatchNorm2d if stride else nn.BatchNorm1d)(outputs, affine=affine)
        self.size, self.stride = size, stride

    @property
    def kernel(self):
        return self.matrix.view(len(self.matrix), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, *inputs):
        if self.stride:
            return self.norm(functional.conv2d(*inputs, self.kernel, None, self.stride, 1))
        return self.norm(functional.linear(torch.cat(inputs, 1), self.matrix))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Normed(CHANNELS, FIRST, 4, 2), Normed(FIRST, MIDDLE, 3, 2)
        self.third, self.fourth = Normed(MIDDLE, MIDDLE, 3, 1), Normed(MIDDLE, LAST, 3, 2)
        self.path, self.modulation = nn.Linear(PATH, 32), nn.Linear(32, 2 * MIDDLE)
        self.modulation.weight.data *= 0.1
        sizes = [(band.stop - band.start) * COLUMNS * LAST for band in BANDS]
        self.hidden = nn.ModuleList(Normed(size + PATH, HIDDEN) for size in sizes)
        self.embedding = nn.ModuleList(Normed(size + HIDDEN, EMBEDDING, affine=False) for size in sizes)
        self.whole = Normed(len(BANDS) * (HIDDEN + EMBEDDING), EMBEDDINGS[-1], affine=False)
        self.context = Normed(ROWS * LAST + len(BANDS) * HIDDEN + PATH, CONTEXT)
        self.conditions = nn.Linear(CONTEXT, len(Conditions._fields))

    def forward(self, images, path):
        path, maps = path.to(images.dtype), self.second(self.first(images).relu()).relu()
        gain, shift = self.modulation(self.path(path).relu())[:, :, None, None].chunk(2, 1)
        maps = maps * (1 + gain) + shift
        maps = self.fourth(maps + self.third(maps).relu()).relu().permute(0, 2, 3, 1)
        bands = [maps[:, band].flatten(1) for band in BANDS]
        hidden = [self.hidden[n](band, path).relu() for n, band in enumerate(bands)]
        embeddings = [self.embedding[n](band, hidden[n]) for n, band in enumerate(bands)]
        embeddings.append(self.whole(*hidden, *embeddings))
        return embeddings, self.conditions(self.context(maps.mean(2).flatten(1), *hidden, path).relu())


def export(network, file):
    """Each batch norm is folded into the layer before it."""
    arrays = {}
    for name, module in network.named_modules():
        if isinstance(module, Normed):
            norm, kernel = module.norm, module.kernel[:, :KEPT] if module is network.first else module.kernel
            gain = (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
            weights, bias = kernel.flatten(1) * gain[:, None], -gain * norm.running_mean
            bias = bias + (norm.bias if norm.affine else 0)
        elif isinstance(module, nn.Linear):
            weights, bias = module.weight, module.bias
        else:
            continue
        arrays |= Linear.quantise(weights.detach().numpy(), bias.detach().numpy()).arrays(name)
    np.savez_compressed(file, **arrays)
