# mypy: ignore-errors
# Triton reads a kernel's annotations as its own types, so they cannot be Python's.
"""Triton kernels over channels-last feature maps, seen as [sample, position, channel]. Arithmetic is float32."""

import triton
import triton.language as tl


@triton.jit
def _load_parts(first, second, row, channel, mask, FIRST: tl.constexpr, SECOND: tl.constexpr):
    """A tile of the concatenation of two maps, which is never built."""
    x = tl.load(first + row * FIRST + channel, mask & (channel < FIRST), 0.0)
    if SECOND > 0:
        x += tl.load(second + row * SECOND + (channel - FIRST), mask & (channel >= FIRST), 0.0)
    return x.to(tl.float32)


@triton.jit
def _group_sum(values, lane, GROUP: tl.constexpr):
    """For each channel, the sum over the channels of its group."""
    same_group = (lane // GROUP)[:, None] == (lane // GROUP)[None, :]
    return tl.sum(tl.where(same_group, values[None, :], 0.0), 1)


@triton.jit
def _silu_slope(u):
    sigmoid = tl.sigmoid(u)
    return sigmoid * (1 + u * (1 - sigmoid))


@triton.jit(do_not_specialize=["positions", "style_stride", "shift_stride"])
def norm_forward(
    first, second, scale, bias, shift, out, moments, positions, style_stride, shift_stride,
    FIRST: tl.constexpr, SECOND: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, ROWS: tl.constexpr, SILU: tl.constexpr, EPSILON: tl.constexpr,
):  # fmt: skip
    """One program takes WIDTH channels (whole groups) of one sample. Its second pass runs backwards, from cache."""
    CHANNELS: tl.constexpr = FIRST + SECOND
    sample = tl.program_id(1).to(tl.int64)
    lane = tl.arange(0, LANES)
    channel = tl.program_id(0) * WIDTH + lane
    live = (lane < WIDTH) & (channel < CHANNELS)
    first += sample * positions * FIRST
    second += sample * positions * SECOND
    out += sample * positions * CHANNELS
    offset = tl.zeros([LANES], tl.float32)
    if shift is not None:
        offset = tl.load(shift + sample * shift_stride + channel, live, 0.0)

    total = tl.zeros([ROWS, LANES], tl.float32)
    squares = tl.zeros([ROWS, LANES], tl.float32)
    tiles = tl.cdiv(positions, ROWS)
    for tile in range(tiles):
        row = (tile * ROWS + tl.arange(0, ROWS))[:, None]
        x = _load_parts(first, second, row, channel[None, :], (row < positions) & live[None, :], FIRST, SECOND)
        total += x
        squares += x * x
    channel_mean = tl.sum(total, 0) / positions
    channel_variance = tl.maximum(tl.sum(squares, 0) / positions - channel_mean * channel_mean, 0.0)
    mean = _group_sum(channel_mean + offset, lane, GROUP) / GROUP - offset
    apart = channel_mean - mean
    inverse_std = tl.rsqrt(_group_sum(channel_variance + apart * apart, lane, GROUP) / GROUP + EPSILON)
    tl.store(moments + sample * 2 * CHANNELS + channel, mean, live)
    tl.store(moments + (sample * 2 + 1) * CHANNELS + channel, inverse_std, live)

    slope = tl.load(scale + sample * style_stride + channel, live, 0.0) * inverse_std
    intercept = tl.load(bias + sample * style_stride + channel, live, 0.0) - mean * slope
    for tile in range(tiles):
        row = ((tiles - 1 - tile) * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live[None, :]
        y = _load_parts(first, second, row, channel[None, :], mask, FIRST, SECOND) * slope[None, :] + intercept[None, :]
        if SILU:
            y *= tl.sigmoid(y)
        tl.store(out + row * CHANNELS + channel[None, :], y, mask)


@triton.jit(do_not_specialize=["positions", "style_stride"])
def norm_backward(
    first, second, scale, bias, moments, grad, first_skip, second_skip, first_grad, second_grad, style_grads,
    positions, style_stride,
    FIRST: tl.constexpr, SECOND: tl.constexpr, GROUP: tl.constexpr, WIDTH: tl.constexpr,
    LANES: tl.constexpr, ROWS: tl.constexpr, SILU: tl.constexpr,
):  # fmt: skip
    """Also adds the gradient of the skip path. `style_grads` is [sample, (scale, bias, shift), channel]."""
    CHANNELS: tl.constexpr = FIRST + SECOND
    sample = tl.program_id(1).to(tl.int64)
    lane = tl.arange(0, LANES)
    channel = tl.program_id(0) * WIDTH + lane
    column = channel[None, :]
    live = (lane < WIDTH) & (channel < CHANNELS)
    first_start = sample * positions * FIRST
    second_start = sample * positions * SECOND
    first += first_start
    second += second_start
    grad += sample * positions * CHANNELS
    mean = tl.load(moments + sample * 2 * CHANNELS + channel, live, 0.0)
    inverse_std = tl.load(moments + (sample * 2 + 1) * CHANNELS + channel, live, 0.0)
    gamma = tl.load(scale + sample * style_stride + channel, live, 0.0)
    slope = gamma * inverse_std
    intercept = tl.load(bias + sample * style_stride + channel, live, 0.0) - mean * slope

    total = tl.zeros([ROWS, LANES], tl.float32)
    products = tl.zeros([ROWS, LANES], tl.float32)
    tiles = tl.cdiv(positions, ROWS)
    for tile in range(tiles):
        row = (tile * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live[None, :]
        x = _load_parts(first, second, row, column, mask, FIRST, SECOND)
        g = tl.load(grad + row * CHANNELS + column, mask, 0.0).to(tl.float32)
        if SILU:
            g *= _silu_slope(x * slope[None, :] + intercept[None, :])
        total += g
        products += g * x
    bias_grad = tl.sum(total, 0)
    scale_grad = (tl.sum(products, 0) - mean * bias_grad) * inverse_std

    # With n the normalised x: dx = (γ·g − mean(γ·g) − n·mean(γ·g·n)) / σ, the means taken over the group.
    x_factor = -_group_sum(gamma * scale_grad, lane, GROUP) / (positions * GROUP) * inverse_std * inverse_std
    constant = -_group_sum(gamma * bias_grad, lane, GROUP) / (positions * GROUP) * inverse_std - mean * x_factor
    total = tl.zeros([ROWS, LANES], tl.float32)
    for tile in range(tiles):
        row = ((tiles - 1 - tile) * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live[None, :]
        x = _load_parts(first, second, row, column, mask, FIRST, SECOND)
        g = tl.load(grad + row * CHANNELS + column, mask, 0.0).to(tl.float32)
        if SILU:
            g *= _silu_slope(x * slope[None, :] + intercept[None, :])
        g = g * slope[None, :] + x * x_factor[None, :] + constant[None, :]
        if first_skip is None:
            total += tl.where(mask, g, 0.0)
        else:
            g += _load_parts(first_skip + first_start, second_skip + second_start, row, column, mask, FIRST, SECOND)
        tl.store(first_grad + first_start + row * FIRST + column, g, mask & (column < FIRST))
        if SECOND > 0:
            tl.store(second_grad + second_start + row * SECOND + (column - FIRST), g, mask & (column >= FIRST))
    style_grads += sample * 3 * CHANNELS + channel
    tl.store(style_grads, scale_grad, live)
    tl.store(style_grads + CHANNELS, bias_grad, live)
    if first_skip is None:
        tl.store(style_grads + 2 * CHANNELS, tl.sum(total, 0), live)


@triton.jit(do_not_specialize=["positions", "shift_stride"])
def gated_sum(
    x, other, shift, gate, out, sums, positions, shift_stride, factor, leak,
    CHANNELS: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr, TILES: tl.constexpr, SELF_GATED: tl.constexpr,
):  # fmt: skip
    """factor·(x + other + shift), times `leak` where the gate is not positive; and the sums of that by channel."""
    sample = tl.program_id(2).to(tl.int64)
    channel = tl.program_id(0) * LANES + tl.arange(0, LANES)
    live = channel < CHANNELS
    start = sample * positions * CHANNELS
    total = tl.zeros([ROWS, LANES], tl.float32)
    for tile in tl.static_range(TILES):
        row = ((tl.program_id(1) * TILES + tile) * ROWS + tl.arange(0, ROWS))[:, None]
        mask = (row < positions) & live[None, :]
        at = row * CHANNELS + channel[None, :]
        y = tl.load(x + start + at, mask, 0.0).to(tl.float32)
        if other is not None:
            y += tl.load(other + start + at, mask, 0.0).to(tl.float32)
        if shift is not None:
            y += tl.load(shift + sample * shift_stride + channel, live, 0.0)[None, :]
        y *= factor
        if SELF_GATED:
            y = tl.where(y > 0, y, y * leak)
        if gate is not None:
            y = tl.where(tl.load(gate + start + at, mask, 0.0).to(tl.float32) > 0, y, y * leak)
        tl.store(out + start + at, y, mask)
        total += tl.where(mask, y, 0.0)
    if sums is not None:
        tl.store(sums + (sample * tl.num_programs(1) + tl.program_id(1)) * CHANNELS + channel, tl.sum(total, 0), live)


@triton.jit
def _tap(index, TAPS: tl.constexpr):
    return tl.where((index == 0) | (index == TAPS - 1), 1.0, 3.0) / (2.0 if TAPS == 2 else 8.0)


@triton.jit(do_not_specialize=["side", "out_side"])
def resample(
    x, out, side, out_side, gain,
    CHANNELS: tl.constexpr, LANES: tl.constexpr, ROWS: tl.constexpr,
    TAPS: tl.constexpr, UP: tl.constexpr, DOWN: tl.constexpr, PAD: tl.constexpr,
):  # fmt: skip
    sample = tl.program_id(2).to(tl.int64)
    channel = (tl.program_id(0) * LANES + tl.arange(0, LANES))[None, :]
    position = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    live = (position < out_side * out_side) & (channel < CHANNELS)
    x += sample * side * side * CHANNELS
    top = position // out_side * DOWN - PAD
    left = position % out_side * DOWN - PAD
    total = tl.zeros([ROWS, LANES], tl.float32)
    # After zeros are inserted, only every UP-th tap meets a pixel.
    for i in tl.static_range(TAPS // UP):
        row_tap = i * UP + (top & (UP - 1))
        row = (top + row_tap) // UP
        for j in tl.static_range(TAPS // UP):
            column_tap = j * UP + (left & (UP - 1))
            column = (left + column_tap) // UP
            inside = live & (row >= 0) & (row < side) & (column >= 0) & (column < side)
            pixel = tl.load(x + (row * side + column) * CHANNELS + channel, inside, 0.0).to(tl.float32)
            total += pixel * (_tap(row_tap, TAPS) * _tap(column_tap, TAPS))
    tl.store(out + sample * out_side * out_side * CHANNELS + position * CHANNELS + channel, total * gain, live)


@triton.jit
def _add_product(total, x, weight, row_live, column_live, DEPTH: tl.constexpr, STEP: tl.constexpr):
    for start in range(0, DEPTH, STEP):
        k = start + tl.arange(0, STEP)
        left = tl.load(x + k[None, :], row_live & (k[None, :] < DEPTH), 0.0)
        right = tl.load(weight + k[:, None], column_live & (k[:, None] < DEPTH), 0.0)
        total = tl.dot(left, right, total)
    return total


@triton.jit(do_not_specialize=["rows"])
def project_merge(
    h, first, second, weight, bias, out, rows, factor,
    FIRST: tl.constexpr, SECOND: tl.constexpr, CHANNELS: tl.constexpr,
    ROWS: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """factor·(h + [first, second]·weightᵀ + bias), with rows running over all samples and positions."""
    blocks = tl.cdiv(CHANNELS, LANES)
    row = ((tl.program_id(0) // blocks).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    column = (tl.program_id(0) % blocks * LANES + tl.arange(0, LANES))[None, :]
    row_live, column_live = row < rows, column < CHANNELS
    weight += column * (FIRST + SECOND)
    total = tl.zeros([ROWS, LANES], tl.float32)
    total = _add_product(total, first + row * FIRST, weight, row_live, column_live, FIRST, STEP)
    if SECOND > 0:
        total = _add_product(total, second + row * SECOND, weight + FIRST, row_live, column_live, SECOND, STEP)
    total += tl.load(h + row * CHANNELS + column, row_live & column_live, 0.0).to(tl.float32)
    total += tl.load(bias + column, column_live, 0.0)
    tl.store(out + row * CHANNELS + column, total * factor, row_live & column_live)
