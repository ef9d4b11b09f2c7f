"""A small U-Net, and its export. Widths are multiples of 16, which vector units convolve without waste."""

from pathlib import Path

import onnx
import torch
from refiner.samples import CHANNELS, COLUMNS, ROWS
from torch import Tensor, nn
from torch.nn import functional

OPSET, IR_VERSION = 17, 8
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
            x = stage(functional.interpolate(narrow(x), scale_factor=2.0) + skip)
        return functional.pixel_shuffle(self.head(x), 2)


def export(network: Refiner, path: Path) -> None:
    example = (torch.zeros(1, CHANNELS, ROWS, COLUMNS),)
    names = {"input_names": ["crop"], "output_names": ["mask"]}
    torch.onnx.export(network, example, path, opset_version=OPSET, dynamo=False, **names)
    model = onnx.load(path)
    model.ir_version = IR_VERSION
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
