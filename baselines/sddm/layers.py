"""The two operations of the energy network, on [network, example, state, width]."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Layers:
    elu: bool  # or else SiLU

    def activate(self, x: Tensor, shift: Tensor) -> Tensor:
        """The shift is [network, example, width]."""
        return (F.elu if self.elu else F.silu)(x + shift[:, :, None])

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        return (x.flatten(1, 2) @ weight).view_as(x)
