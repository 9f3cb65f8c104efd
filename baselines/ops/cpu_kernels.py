"""The CPU's kernels. A map is [position, sample·channel], so every inner loop runs along one long vector."""

import numpy as np

from robbench.baselines.ops.cpu_numbers import ONE, ZERO, Array, kernel, load, sigmoid, silu_slope, store
from robbench.baselines.ops.plain import LEAK, NORM_EPSILON

SLOPE_BELOW_ZERO = np.float32(LEAK)


@kernel
def gated_sum(
    x: Array, other: Array, shift: Array, gate: Array, factor: float, leaky: bool, out: Array, sums: Array
) -> None:
    """As `GatedOps.gated_sum`. An empty array stands for None."""
    columns, high = x.shape[1], np.float32(factor)
    low = high * SLOPE_BELOW_ZERO if leaky or len(gate) else high
    for position in range(len(x)):
        row, result = x[position], out[position]
        if len(gate):
            signs = gate[position]
            for n in range(columns):
                result[n] = store(load(row[n]) * (high if load(signs[n]) > ZERO else low), x.dtype)
        elif len(other):
            second = other[position]
            for n in range(columns):
                result[n] = store((load(row[n]) + load(second[n]) + shift[n]) * high, x.dtype)
        else:
            for n in range(columns):
                value = load(row[n]) + shift[n]
                result[n] = store(value * (high if value > ZERO else low), x.dtype)
        for n in range(len(sums)):
            sums[n] += load(result[n])


@kernel
def resample(x: Array, matrix: Array, out: Array) -> None:
    """Apply a sparse [out side, side] matrix down and across the map."""
    (out_side, side), total = matrix.shape, np.empty(x.shape[1], np.float32)
    for position in range(len(out)):
        down, across, result = matrix[position // out_side], matrix[position % out_side], out[position]
        for n in range(len(total)):
            total[n] = 0
        for i in range(side):
            for j in range(side if down[i] else 0):
                if across[j]:
                    weight, row = down[i] * across[j], x[i * side + j]
                    for n in range(len(total)):
                        total[n] += weight * load(row[n])
        for n in range(len(total)):
            result[n] = store(total[n], x.dtype)


@kernel
def _average_groups(values: Array, size: int, positions: int) -> None:
    """Turn each column's sum over the positions into its group's mean."""
    for first in range(0, len(values), size):
        total = ZERO
        for n in range(size):
            total += values[np.uint64(first + n)]
        total /= np.float32(size * positions)
        for n in range(size):
            values[np.uint64(first + n)] = total


@kernel
def norm(x: Array, scale: Array, bias: Array, shift: Array, size: int, silu: bool, out: Array, kept: Array) -> None:
    """Group norm over `size` columns at a time. It is one affine map for each column, which is `kept`.

    `kept` starts as zeros, and gets the rows Σx, centre, 1/σ, slope and bias; the normalised x is (x − centre)/σ.
    """
    positions, columns = x.shape
    total, centre, inverse_std, slope, offset = kept[0], kept[1], kept[2], kept[3], kept[4]
    for position in range(positions):
        row = x[position]
        for n in range(columns):
            total[n] += load(row[n])
    for n in range(columns):
        centre[n] = total[n] + np.float32(positions) * shift[n]
    _average_groups(centre, size, positions)
    for n in range(columns):
        centre[n] -= shift[n]
    for position in range(positions):
        row = x[position]
        for n in range(columns):
            apart = load(row[n]) - centre[n]
            inverse_std[n] += apart * apart
    _average_groups(inverse_std, size, positions)
    for n in range(columns):
        inverse_std[n] = ONE / np.sqrt(inverse_std[n] + np.float32(NORM_EPSILON))
    for n in range(columns):
        slope[n], offset[n] = inverse_std[n] * scale[n], bias[n]
    for position in range(positions):
        row, result = x[position], out[position]
        for n in range(columns):
            value = (load(row[n]) - centre[n]) * slope[n] + offset[n]
            result[n] = store(value * sigmoid(value) if silu else value, x.dtype)


@kernel
def norm_backward(x: Array, grad: Array, kept: Array, size: int, silu: bool, x_grad: Array, grads: Array) -> None:
    """`grads` starts as zeros, and gets the gradients of the scale, the bias and the shift."""
    positions, columns = x.shape
    total, centre, inverse_std, slope, offset = kept[0], kept[1], kept[2], kept[3], kept[4]
    scale_grad, bias_grad, shift_grad = grads[0], grads[1], grads[2]
    for position in range(positions):
        row, incoming, result = x[position], grad[position], x_grad[position]
        for n in range(columns):
            value = (load(row[n]) - centre[n]) * slope[n] + offset[n]
            result[n] = store(load(incoming[n]) * (silu_slope(value) if silu else ONE), x.dtype)
        for n in range(columns):
            scale_grad[n] += load(result[n]) * (load(row[n]) - centre[n]) * inverse_std[n]
            bias_grad[n] += load(result[n])
    # With x̂ the normalised x, dx = (γ·g − mean(γ·g) − x̂·mean(γ·g·x̂)) / σ, the means taken over the group.
    constant, factor = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for n in range(columns):
        constant[n], factor[n] = slope[n] * bias_grad[n], slope[n] * scale_grad[n] * inverse_std[n]
    _average_groups(constant, size, positions)
    _average_groups(factor, size, positions)
    for position in range(positions):
        row, result = x[position], x_grad[position]
        for n in range(columns):
            result[n] = store(
                slope[n] * load(result[n]) - constant[n] - factor[n] * (load(row[n]) - centre[n]), x.dtype
            )
    count = np.float32(positions)
    for n in range(columns):
        shift_grad[n] = slope[n] * bias_grad[n] - count * constant[n] - factor[n] * (total[n] - count * centre[n])
