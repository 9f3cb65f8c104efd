"""SDDM the direct way, a whole network pass for every candidate state: the yardstick of tests and timings."""

import torch
import torch.nn.functional as F


def energy(network, x, t):
    """For one network, states [n, digit] and times [n]."""
    half = network.last.shape[1] // 2
    angles = 1000 * t[:, None] * 10_000 ** (-torch.arange(half, device=t.device) / (half - 1))
    features = torch.cat([angles.sin(), angles.cos()], dim=1)
    binary = network.levels == 2
    hidden = x.float() if binary else F.embedding(x, network.embedding[0]).flatten(1)
    weights = (network.first.flatten(0, 2), network.second.squeeze(0), network.third.squeeze(0))
    for weight, bias in zip(weights, network.biases[0], strict=True):
        hidden = (F.elu if binary else F.silu)(torch.addmm(bias, hidden, weight) + features)
    return hidden @ network.last[0]


def logits(network, x, t):
    """The energy with each digit set to each value, as [n, digit, value]."""
    count, digits = x.shape
    place = torch.eye(digits, dtype=torch.bool, device=x.device)
    if network.levels == 2:
        states = torch.cat([x[:, None], x[:, None] ^ place], dim=1)
        energies = energy(network, states.flatten(0, 1), t.repeat_interleave(digits + 1)).view(count, -1, 1)
        return torch.where(F.one_hot(x, 2).bool(), energies[:, :1], energies[:, 1:])
    states = torch.where(place[:, None], torch.arange(network.levels, device=x.device)[:, None], x[:, None, None])
    return energy(network, states.flatten(0, 2), t.repeat_interleave(digits * network.levels)).view(count, digits, -1)


def loss(network, x, t):
    return -logits(network, x, t).log_softmax(-1).gather(-1, x[..., None]).sum() / len(x)


class Trainer:
    """The published loop."""

    def __init__(self, network, config):
        self.network, self.config, self.average = network, config, None
        self.optimizer = torch.optim.AdamW(network.parameters(), config.learning_rate, weight_decay=config.weight_decay)

    def advance(self, x, t):
        self.optimizer.zero_grad()
        loss(self.network, x, t).backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.config.clip_norm)
        self.optimizer.step()
        weights = self.network.state_dict()
        self.average = self.average or {name: weight.clone() for name, weight in weights.items()}
        for name, weight in weights.items():
            self.average[name].lerp_(weight, 1 - self.config.decay)


@torch.no_grad()
def sample(network, starts, sampler, all_draws):
    """Scores every move of every chain at every step, and decides with the numbers that the fast sampler drew.

    Also returns how many probabilities lay beyond those draws' reach, which the fast sampler would have cut short.
    """
    x, steps, beyond = starts.long(), len(all_draws), 0
    path_lengths = torch.zeros_like(x[:, 0])
    for index, draws in enumerate(all_draws):
        values = logits(network, x, torch.full((len(x),), (steps - index) / steps, device=x.device)).double()
        ratios = F.pad((values - values.gather(-1, x[..., None])).exp(), (1, 1))
        ratios = ratios.gather(-1, torch.stack([x, x + 2], dim=-1))
        weights = (ratios if sampler == "baseline" else (ratios - 1).relu()) / steps
        total = weights.sum(-1, keepdim=True)
        down, up = (weights / (total + (1 - total).relu())).unbind(-1)
        beyond += int((down + up > draws.reach + 1e-12).sum())
        numbers = torch.full_like(down, torch.inf)
        ours = draws.slots < x.numel()
        numbers.view(-1)[draws.slots[ours]] = draws.numbers[ours]
        moves = ((draws.reach - up < numbers) & (numbers < draws.reach)).long() - (numbers < down).long()
        x, path_lengths = x + moves, path_lengths + moves.abs().sum(1)
    return x, path_lengths, beyond
