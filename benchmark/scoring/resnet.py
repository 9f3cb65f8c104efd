"""The first three stages of ResNet-18, which give the audit its features."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from robbench.benchmark.scoring.resizing import resize_bicubic

STAGES = 3  # the fourth tells classes apart at the expense of sources


class ResnetRows(nn.Module):
    """Maps pixels [N, 3, H, W] in 0..255 to the square root of each channel's mean along each row of the last map.

    Rows tell which way up an image is, and care little for which way it faces.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, path: Path, pixels: int) -> None:
        super().__init__()
        state = load_file(path)
        self.pixels = pixels
        self.stem = _folded(state, "conv1", "bn1", stride=2)
        self.blocks = nn.Sequential(*(_Block(state, f"layer{s + 1}.{b}") for s in range(STAGES) for b in range(2)))
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.shape[2:] != (self.pixels, self.pixels):
            pixels = resize_bicubic(pixels, self.pixels)
        inputs = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        maps: Tensor = self.blocks(F.max_pool2d(self.stem(inputs), 3, 2, 1).relu_())
        return maps.mean(dim=3).sqrt().flatten(1)


class _Block(nn.Module):
    def __init__(self, state: dict[str, Tensor], name: str) -> None:
        super().__init__()
        shrinks = f"{name}.downsample.0.weight" in state
        self.first = _folded(state, f"{name}.conv1", f"{name}.bn1", stride=2 if shrinks else 1)
        self.second = _folded(state, f"{name}.conv2", f"{name}.bn2", stride=1)
        self.skip = _folded(state, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(maps).relu_())
        return change.add_(self.skip(maps)).relu_()


def _folded(state: dict[str, Tensor], convolution: str, norm: str, stride: int) -> nn.Conv2d:
    """A convolution with the batch normalisation after it folded in."""
    kernel = state[f"{convolution}.weight"].contiguous(memory_format=torch.channels_last)
    outputs, inputs, side, _ = kernel.shape
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, device="meta")
    mean, variance, gain, bias = (state[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    layer.weight, layer.bias = fuse_conv_bn_weights(kernel, None, mean, variance, 1e-5, gain, bias)
    return layer
