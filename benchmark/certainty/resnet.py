"""The CIFAR-10 ResNet-20 that the paper classifies with, under the names of its published file."""

import pickle
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robbench.errors import RobbenchError

FILE_NAME = "resnet20-12fca82f.th"
SHA256_START = "12fca82f"  # torch.hub's convention puts the start of the hash in the name
SIDE = 32
MEANS, DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=2 if self.added else 1, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        shortcut = F.pad(x[..., ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2)) if self.added else x
        return F.relu(h + shortcut)


class ResNet20(nn.Module):
    """uint8 [N, 32, 32, 3] to ten logits."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(BasicBlock(inputs, width), BasicBlock(width, width), BasicBlock(width, width))
            for inputs, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, pixels: Tensor) -> Tensor:
        x = pixels / 255
        h = F.relu(self.bn1(self.conv1(((x - x.new_tensor(MEANS)) / x.new_tensor(DEVIATIONS)).permute(0, 3, 1, 2))))
        logits: Tensor = self.linear(self.layer3(self.layer2(self.layer1(h))).mean(dim=(2, 3)))
        return logits


def load_resnet(path: Path) -> ResNet20:
    with torch.random.fork_rng(devices=[]):
        network = ResNet20()
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        weights = stored.get("state_dict", stored)
        network.load_state_dict({name.removeprefix("module."): tensor for name, tensor in weights.items()})
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, AttributeError, ValueError) as error:
        raise RobbenchError(
            f"{path} is missing, or is not a CIFAR-10 ResNet-20 saved as plain weights. Give pretrained_models/"
            f"{FILE_NAME} of the repository akamaster/pytorch_resnet_cifar10, or leave out --classifier."
        ) from error
    return network.eval()
