"""clean-fid's two Inception networks, with their resizing moved onto the device."""

import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from cleanfid.inception_pytorch import FIDInceptionA, FIDInceptionC, FIDInceptionE_1, FIDInceptionE_2
from torch import Tensor, nn
from torchvision.models.inception import BasicConv2d, Inception3, InceptionAux, InceptionB, InceptionD

from robbench.benchmark.scoring.resizing import resize_bicubic

SIDE = 299


class Inception(nn.Module):
    """Maps pixels [N, 3, H, W] in 0..255 to the 2048 pooled features, in the clean or the legacy protocol."""

    def __init__(self, path: Path, legacy: bool, device: torch.device) -> None:
        super().__init__()
        self.legacy = legacy
        self.memory_format = torch.channels_last if device.type == "cpu" else torch.contiguous_format
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # TorchScript is deprecated, but the clean weights exist in no other form
            if legacy:
                layers = torch.jit.trace(_legacy_layers(path), torch.zeros(1, 3, 75, 75), check_trace=False)
            else:
                layers = torch.jit.load(path, map_location="cpu").layers
            # Freezing folds each batch norm into its convolution.
            self.layers = torch.jit.freeze(layers.eval().to(device, memory_format=self.memory_format))

    def forward(self, pixels: Tensor) -> Tensor:
        if self.legacy:
            scaled = F.interpolate(pixels, SIDE, mode="bilinear").div_(127.5).sub_(1)
        else:
            scaled = resize_bicubic(pixels, SIDE).sub_(128).div_(128)
        # The profiling runs of TorchScript cost more than its fusions save.
        with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            features: Tensor = self.layers(scaled.contiguous(memory_format=self.memory_format))
        return features.flatten(1)


def legacy_network() -> nn.Module:
    """pytorch-fid's network. clean-fid's own constructor would download weights and unpickle them unchecked."""
    blocks = [BasicConv2d, FIDInceptionA, InceptionB, FIDInceptionC, InceptionD, FIDInceptionE_1, InceptionAux]
    network: nn.Module = Inception3(num_classes=1008, aux_logits=False, inception_blocks=blocks, init_weights=False)
    network.Mixed_7c = FIDInceptionE_2(2048)
    return network


def pooled_layers(network: nn.Module) -> nn.Module:
    """Everything before the dropout and the classifier."""
    return nn.Sequential(*list(network.children())[:-2]).eval()


def _legacy_layers(path: Path) -> nn.Module:
    network = legacy_network()
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return pooled_layers(network)
