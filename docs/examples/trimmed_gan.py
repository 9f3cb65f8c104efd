"""A GAN that ignores the real images its critic finds easiest to tell from its own.

robbench run trimmed_gan.py:TrimmedGAN --dataset ft+mt@10 --tier tiny
"""

from torch import nn
from torch.nn.functional import softplus

import robbench


class TrimmedConfig(robbench.Config):
    trim: float = 0.1
    lr: float = 5e-4


def up(inputs, outputs):
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(), nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))


def down(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2))


class TrimmedGAN(robbench.Method):
    config_class = TrimmedConfig

    def __init__(self, config, size):
        super().__init__(config, size)
        side = size // 8
        first = nn.Linear(32, 64 * side**2), nn.Unflatten(1, (64, side, side))
        self.generator = nn.Sequential(*first, up(64, 32), up(32, 16), up(16, 3), nn.Tanh())
        self.critic = nn.Sequential(down(3, 16), down(16, 32), down(32, 64), nn.Flatten(), nn.Linear(64 * side**2, 1))

    def start(self, count, noise):
        return noise.normal(count, 32)

    def sample(self, start, noise):
        return self.generator(start)

    def phases(self):
        return [
            robbench.Phase("critic", self.critic, self.critic_losses, self.config.lr),
            robbench.Phase("generator", self.generator, self.generator_losses, self.config.lr),
        ]

    def judge_samples(self, batch):
        return self.critic(self.generator(self.start(len(batch.images), batch.noise)))

    def critic_losses(self, batch):
        real = self.critic(batch.images).flatten().sort().values
        kept = real[: round(len(real) * (1 - self.config.trim))]
        return {"real": softplus(-kept).mean(), "generated": softplus(self.judge_samples(batch)).mean()}

    def generator_losses(self, batch):
        return {"generator": softplus(-self.judge_samples(batch)).mean()}
