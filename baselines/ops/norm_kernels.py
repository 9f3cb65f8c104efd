# mypy: ignore-errors
# Triton reads a kernel's annotations as its own types, so they cannot be Python's.
"""Triton kernels of the adaptive group norm. Each direction sums by channel, solves each group, and then maps.

The passes over the map know nothing of groups, so their loads stay aligned whatever a group's size. A map `x` of
`width` channels may be a part of a concatenation of `channels`, in which it begins at `start`. `table` is float32
[sample, (slope, intercept, mean, inverse_std, channel_mean), channel], and the norm is SiLU(slope·x + intercept).
"""

import triton
import triton.language as tl


@triton.jit
def _through_silu(grad, x, slope, intercept):
    u = x * slope + intercept
    sigmoid = tl.sigmoid(u)
    return grad * sigmoid * (1 + u * (1 - sigmoid))


@triton.jit(do_not_specialize=["positions"])
def channel_sums(
    x, grad, table, sums, positions, width, start, channels,
    ROWS: tl.constexpr, LANES: tl.constexpr, TILES: tl.constexpr, SILU: tl.constexpr,
):  # fmt: skip
    """Σg and Σg·x over a piece of the positions. g is the gradient before the SiLU or, going forwards, x itself."""
    sample = (tl.num_programs(2) - 1 - tl.program_id(2)).to(tl.int64)  # last first: those are still in cache
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)
    column, live = lane[None, :], lane[None, :] < width
    x += sample * positions * width
    if grad is not None:
        grad += sample * positions * channels + start
        slope = tl.load(table + sample * 5 * channels + start + column, live, 0.0)
        intercept = tl.load(table + (sample * 5 + 1) * channels + start + column, live, 0.0)
    total = tl.zeros([ROWS, LANES], tl.float32)
    products = tl.zeros([ROWS, LANES], tl.float32)
    for tile in tl.static_range(TILES):
        row = ((tl.program_id(1) * TILES + tile) * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live
        values = tl.load(x + row * width + column, mask, 0.0).to(tl.float32)
        g = values
        if grad is not None:
            g = tl.load(grad + row * channels + column, mask, 0.0).to(tl.float32)
            if SILU:
                g = _through_silu(g, values, slope, intercept)
        total += g
        products += g * values
    sums += (sample * tl.num_programs(1) + tl.program_id(1)) * 2 * channels + start + lane
    tl.store(sums, tl.sum(total, 0), lane < width)
    tl.store(sums + channels, tl.sum(products, 0), lane < width)


@triton.jit
def _groups(sums, pieces, CHANNELS: tl.constexpr, GROUP: tl.constexpr, MEMBERS: tl.constexpr):
    """One sample's channels as [group, member], and their two sums over all pieces."""
    member = tl.arange(0, MEMBERS)[None, :]
    channel = tl.arange(0, 32)[:, None] * GROUP + member
    live = (member < GROUP) & (channel < CHANNELS)
    sums += tl.program_id(0).to(tl.int64) * pieces * 2 * CHANNELS
    total = tl.zeros([32, MEMBERS], tl.float32)
    products = tl.zeros([32, MEMBERS], tl.float32)
    for first in range(0, pieces, 8):
        piece = (first + tl.arange(0, 8))[:, None, None]
        at, mask = piece * 2 * CHANNELS + channel[None, :, :], (piece < pieces) & live[None, :, :]
        total += tl.sum(tl.load(sums + at, mask, 0.0), 0)
        products += tl.sum(tl.load(sums + CHANNELS + at, mask, 0.0), 0)
    return channel, live, total, products


@triton.jit
def _group_mean(values, live, GROUP: tl.constexpr):
    return tl.sum(tl.where(live, values, 0.0), 1)[:, None] / GROUP


@triton.jit(do_not_specialize=["pieces", "positions", "style_stride", "shift_stride"])
def solve_forward(
    sums, scale, bias, shift, table, pieces, positions, style_stride, shift_stride, epsilon,
    CHANNELS: tl.constexpr, GROUP: tl.constexpr, MEMBERS: tl.constexpr,
):  # fmt: skip
    sample = tl.program_id(0).to(tl.int64)
    channel, live, total, squares = _groups(sums, pieces, CHANNELS, GROUP, MEMBERS)
    channel_mean = total / positions
    variance = tl.maximum(squares / positions - channel_mean * channel_mean, 0.0)
    shifted = channel_mean
    if shift is not None:
        shifted += tl.load(shift + sample * shift_stride + channel, live, 0.0)
    apart = shifted - _group_mean(shifted, live, GROUP)
    inverse_std = tl.rsqrt(_group_mean(variance + apart * apart, live, GROUP) + epsilon)
    mean = channel_mean - apart  # the group's mean, less the shift
    slope = tl.load(scale + sample * style_stride + channel, live, 0.0) * inverse_std
    table += sample * 5 * CHANNELS + channel
    tl.store(table, slope, live)
    tl.store(table + CHANNELS, tl.load(bias + sample * style_stride + channel, live, 0.0) - mean * slope, live)
    tl.store(table + 2 * CHANNELS, mean, live)
    tl.store(table + 3 * CHANNELS, tl.broadcast_to(inverse_std, (32, MEMBERS)), live)
    tl.store(table + 4 * CHANNELS, channel_mean, live)


@triton.jit(do_not_specialize=["pieces", "positions"])
def solve_backward(
    sums, table, grads, pieces, positions, CHANNELS: tl.constexpr, GROUP: tl.constexpr, MEMBERS: tl.constexpr
):
    """Fills `grads` [sample, (factor, constant, of scale, of bias, of shift), channel].

    With n the normalised x: dx = (γ·g − mean(γ·g) − n·mean(γ·g·n)) / σ = slope·g + factor·x + constant.
    """
    start = tl.program_id(0).to(tl.int64) * 5 * CHANNELS
    channel, live, bias_grad, products = _groups(sums, pieces, CHANNELS, GROUP, MEMBERS)
    table += start + channel
    slope = tl.load(table, live, 0.0)
    mean = tl.load(table + 2 * CHANNELS, live, 0.0)
    inverse_std = tl.load(table + 3 * CHANNELS, live, 0.0)
    channel_mean = tl.load(table + 4 * CHANNELS, live, 0.0)
    scale_grad = (products - mean * bias_grad) * inverse_std
    factor = -_group_mean(slope * scale_grad, live, GROUP) / positions * inverse_std
    constant = -_group_mean(slope * bias_grad, live, GROUP) / positions - mean * factor
    grads += start + channel
    tl.store(grads, factor, live)
    tl.store(grads + CHANNELS, constant, live)
    tl.store(grads + 2 * CHANNELS, scale_grad, live)
    tl.store(grads + 3 * CHANNELS, bias_grad, live)
    tl.store(grads + 4 * CHANNELS, slope * bias_grad + (factor * channel_mean + constant) * positions, live)


@triton.jit(do_not_specialize=["positions"])
def apply(
    x, table, out, grad, grads, skip_grad, positions, width, start, channels,
    ROWS: tl.constexpr, LANES: tl.constexpr, TILES: tl.constexpr, SILU: tl.constexpr,
):  # fmt: skip
    """Writes the norm or, given `grad`, the gradient of x, with that of the skip path added."""
    sample = tl.program_id(2).to(tl.int64)
    column = (tl.program_id(0) * LANES + tl.arange(0, LANES))[None, :]
    live = column < width
    in_table = sample * 5 * channels + start + column
    slope = tl.load(table + in_table, live, 0.0)
    intercept = tl.load(table + channels + in_table, live, 0.0)
    if grad is not None:
        factor = tl.load(grads + in_table, live, 0.0)
        constant = tl.load(grads + channels + in_table, live, 0.0)
    in_part, in_whole = sample * positions * width, sample * positions * channels + start
    for tile in tl.static_range(TILES):
        row = ((tl.program_id(1) * TILES + tile) * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live
        at = row * width + column
        values = tl.load(x + in_part + at, mask, 0.0).to(tl.float32)
        if grad is None:
            y = values * slope + intercept
            if SILU:
                y *= tl.sigmoid(y)
            tl.store(out + in_whole + (row * channels + column), y, mask)
        else:
            g = tl.load(grad + in_whole + (row * channels + column), mask, 0.0).to(tl.float32)
            if SILU:
                g = _through_silu(g, values, slope, intercept)
            g = g * slope + values * factor + constant
            if skip_grad is not None:
                g += tl.load(skip_grad + in_part + at, mask, 0.0).to(tl.float32)
            tl.store(out + in_part + at, g, mask)
