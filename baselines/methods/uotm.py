"""UOTM (Choi, Choi and Kang, arXiv 2305.14777): one unbalanced transport map from noise to images."""

from torch import Tensor

from robbench.baselines.method import Noise
from robbench.baselines.methods.adversarial import Contest
from robbench.baselines.methods.transport import TransportConfig, TransportGame


class UOTM(TransportGame):
    name = "uotm"
    config_class = TransportConfig
    released_cost_factor = 0.5  # the released code halves the cost in the critic's step only

    def draw(self, images: Tensor, noise: Noise) -> Contest:
        start = self.start(len(images), noise)
        generated = self.sample(start, noise)
        return Contest(images, generated, transport=(generated, start))
