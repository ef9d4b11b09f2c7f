"""A small U-Net, and its export. Widths are multiples of 16, which vector units convolve without waste."""

from pathlib import Path

import numpy as np
import torch
from refiner.samples import CHANNELS
from torch import Tensor, nn
from torch.nn import functional

# Training sees the frame, its difference from the background and the chroma, all at a like scale.
INPUT_MIX = torch.tensor([[3.0, 0, 0, 0], [6, -6, 0, 0], [0, 0, 16, 0], [0, 0, 0, 16]])
INPUT_CENTRE = torch.tensor([-1.3, 0, 0, 0])


class Conv(nn.Module):
    """A convolution that keeps its weights as a matrix, which is what the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, side: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.shape, self.stride, self.padding = (outputs, side, side, inputs), stride, (side - 1) // 2
        fan_in = side * side * inputs
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain * (2 / fan_in) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(self.shape).permute(0, 3, 1, 2)
        return functional.conv2d(x, kernel, self.bias, self.stride, self.padding)


class Residual(Conv):
    def __init__(self, width: int) -> None:
        super().__init__(width, width, gain=0.4)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).add_(x).relu_()


def _down(inputs: int, outputs: int, residuals: int, side: int = 3) -> nn.Sequential:
    halve = Conv(inputs, outputs, side, stride=2)
    return nn.Sequential(halve, nn.ReLU(inplace=True), *(Residual(outputs) for _ in range(residuals)))


class Refiner(nn.Module):
    """The finest level has half the crop's size and predicts four pixels from each of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            [_down(CHANNELS, 16, 0, side=4), _down(16, 32, 1), _down(32, 32, 1), _down(32, 48, 2)]
        )
        self.narrow = nn.ModuleList(
            [Conv(wide, slim, 1, gain=0.5) for wide, slim in ((48, 32), (32, 32), (32, 16))]
        )
        self.up = nn.ModuleList([Residual(32), Residual(32), Residual(16)])
        self.head = Conv(16, 4, gain=0.1)

    def forward(self, crop: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # bfloat16 would round small differences away
            x = functional.conv2d(crop, INPUT_MIX[..., None, None], INPUT_CENTRE)
        skips = []
        for stage in self.down:
            x = stage(x)
            skips.append(x)
        for narrow, stage, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            doubled = functional.interpolate(narrow(x), scale_factor=2.0)
            x = stage(doubled[..., : skip.shape[2], : skip.shape[3]] + skip)
        return functional.pixel_shuffle(self.head(x), 2)


def export(network: Refiner, path: Path) -> None:
    """Each layer's weights as (outputs, side, side, inputs) and its bias, in the order of use."""
    layers = [each for each in network.down.modules() if isinstance(each, Conv)]
    layers += [each for pair in zip(network.narrow, network.up, strict=True) for each in pair]
    arrays = [[each.weight.view(each.shape), each.bias] for each in layers]
    arrays[0][0] = arrays[0][0] @ INPUT_MIX  # its caller subtracts the grey that INPUT_CENTRE stands for
    arrays.append(_in_blocks(network.head))
    named = {
        f"{number}.{name}": array.detach().numpy().astype(np.float16)
        for number, pair in enumerate(arrays)
        for name, array in zip(("weights", "bias"), pair, strict=True)
    }
    np.savez_compressed(path, **named)


def _in_blocks(head: Conv) -> list[Tensor]:
    """The head as a layer of stride 2 that gives 4 by 4 pixels at once, and so fills a vector."""
    weights = torch.zeros(2, 2, 2, 2, 4, 4, head.shape[3])  # cell and pixel down, the same across, window
    for down, across in np.ndindex(2, 2):
        window = weights[down, :, across, :, down : down + 3, across : across + 3]
        window[:] = head.weight.view(2, 2, *head.shape[1:])
    return [weights.view(16, 4, 4, -1), head.bias.view(2, 2).repeat(2, 2).ravel()]
