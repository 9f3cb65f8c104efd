"""RDUOT (Dao et al., arXiv 2311.17101): DDGAN's denoising steps, trained by unbalanced optimal transport.

Equation    cost between      D judges
16          x̂_0 and x_{t+1}   x̂_t against x_t    the method
15          x̂_0 and x_{t+1}   x̂_0 against x_0    an ablation
13          x̂_t and x_{t+1}   x̂_t against x_t    an ablation; our reading, since no code was released
"""

from dataclasses import replace
from typing import Literal

from torch import Tensor

from robbench.baselines.method import Noise
from robbench.baselines.methods.adversarial import Contest, DenoisingConfig, DenoisingGame
from robbench.baselines.methods.transport import TransportConfig, TransportGame


class RDUOTConfig(TransportConfig, DenoisingConfig):
    equation: Literal[13, 15, 16] = 16


class RDUOT(TransportGame, DenoisingGame):
    name = "rduot"
    config_class = RDUOTConfig
    config: RDUOTConfig

    def draw(self, images: Tensor, noise: Noise) -> Contest:
        contest = super().draw(images, noise)
        estimate, noisier = contest.transport
        if self.config.equation == 15:
            return replace(contest, real=images, generated=estimate)
        if self.config.equation == 13:
            return replace(contest, transport=(contest.generated, noisier))
        return contest

    def draw_real(self, images: Tensor, noise: Noise) -> tuple[Tensor, ...]:
        cleaner, *condition = super().draw_real(images, noise)
        return images if self.config.equation == 15 else cleaner, *condition
