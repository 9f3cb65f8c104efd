"""The fast operations against the plain ones. Without a GPU, the Triton kernels run in Triton's interpreter."""

import pytest
import torch

from robbench.baselines import ops
from robbench.baselines.method import Batch, Noise
from robbench.baselines.methods.rduot import RDUOT, RDUOTConfig
from robbench.baselines.networks.layers import use_memory_format
from robbench.baselines.ops.cpu import CpuOps
from robbench.baselines.ops.onednn import has_avx2
from robbench.baselines.ops.plain import PlainOps, Resampling
from robbench.baselines.ops.tuned import TunedOps
from robbench.baselines.ops.x86 import X86Ops
from robbench.errors import RobbenchError

pytest.importorskip("triton")
from robbench.baselines.ops.fused import TritonOps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCE = 2e-3 if DEVICE == "cuda" else 2e-5  # products on a GPU round their inputs to TF32
CPU_OPS = [CpuOps, X86Ops] if has_avx2() else [CpuOps]
PHASES = ["critic_phase", "r1_phase", "generator_phase"]
on_a_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="these operations are for a CPU")


def random(*shape):
    return (torch.randn(shape, device=DEVICE) + 0.3).requires_grad_()


def assert_agree(compute, inputs, fast, tolerance=TOLERANCE):
    results = []
    for op in (PlainOps(), fast()):
        outputs = compute(op)
        torch.manual_seed(1)
        loss = sum((output * torch.randn(output.shape, device=DEVICE)).sum() for output in outputs)
        results.append([*outputs, *torch.autograd.grad(loss, inputs, materialize_grads=True)])
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm() + 1e-5


@pytest.fixture(params=[TunedOps, TritonOps, *(CPU_OPS if DEVICE == "cpu" else [])])
def fast(request):
    torch.manual_seed(0)
    return request.param


# 256 + 128 and 192 + 96 have a group that straddles the two parts.
@pytest.mark.parametrize(("widths", "side"), [((16,), 68), ((256, 128), 3), ((192, 96), 2), ((4,), 4)])
@pytest.mark.parametrize("silu", [True, False])
def test_norm(fast, widths, side, silu):
    parts = tuple(random(2, width, side, side) for width in widths)
    styles = random(2, 2 * sum(widths))

    def compute(op):
        h, skips = op.norm(parts, *styles.chunk(2, dim=1), silu=silu)
        return h, torch.cat(skips, dim=1)

    assert_agree(compute, [*parts, styles], fast)


@pytest.mark.parametrize("shape", [(24,), (2, 24)])
def test_shifted_norm(fast, shape):
    inputs = x, scale, bias, shift = random(2, 24, 13, 13), random(*shape), random(*shape), random(*shape)
    assert_agree(lambda op: op.norm((x,), scale, bias, shift)[:1], inputs, fast)


@pytest.mark.parametrize(
    "how", [Resampling.blur(), *(make(taps) for make in (Resampling.halve, Resampling.double) for taps in (2, 4))]
)
def test_resampling(fast, how):
    x = random(2, 40, 6, 6)
    assert_agree(lambda op: [op.resample(x, how)], [x], fast)


# Sides of less than a tile, of whole tiles, of a part of a tile more, and beyond what Winograd's method is used for.
@pytest.mark.parametrize("side", [1, 2, 3, 8, 7, 32, 36])
def test_convolution(fast, side):
    inputs = x, weight, bias = random(3, 8, side, side), random(12, 8, 3, 3), random(12)
    assert_agree(lambda op: [op.conv(x, weight, bias)], inputs, fast)
    with torch.no_grad():
        expected = PlainOps().conv(x, weight, bias)
        assert (fast().conv(x, weight, bias) - expected).norm() <= TOLERANCE * expected.norm()


@pytest.mark.parametrize("fold", [1, 2, 3, 4])
def test_folding(fast, fold):
    x = random(2, 3, 12, 12)
    assert_agree(lambda op: [op.enter(x, fold), op.leave(op.enter(x, fold), fold)], [x], fast)


def test_merges(fast):
    h, first, second = random(2, 40, 24, 24), random(2, 40, 24, 24), random(2, 8, 24, 24)
    inputs = h, first, second, (weight := random(40, 48)), (bias := random(40))
    assert_agree(
        lambda op: [op.merge(h, first, bias), op.project_merge(h, (first, second), weight, bias)], inputs, fast
    )


@on_a_cpu
def test_the_cpu_kernels_refuse_a_map_that_is_not_square():
    with pytest.raises(RobbenchError, match="square"):
        CpuOps().leaky_relu(random(2, 4, 2, 6))


@on_a_cpu
def test_the_cpu_kernels_pass_on_what_is_not_finite():
    x = random(2, 4, 2, 2).detach().index_fill(0, torch.tensor(0), torch.nan)
    for dtype in (torch.float32, torch.bfloat16):
        op = CpuOps(dtype)
        for out in (op.norm((x.to(dtype),), torch.ones(4), torch.zeros(4))[0], op.leaky_relu(x.to(dtype))):
            assert out[0].isnan().all()
            assert out[1].isfinite().all()


def test_tanh(fast):
    x = (10 * random(4, 100)).detach().requires_grad_()
    assert_agree(lambda op: [op.tanh(x)], [x], fast)


def phase_gradients(phase, fast):
    """For each parameter, its gradient by the plain operations and by the fast ones."""
    generator = {"width": 8, "multipliers": [1, 2], "blocks": 1, "attention_sides": [4], "latent": 4, "style_width": 8}
    discriminator = {"width": 8, "multipliers": [1, 2], "time_width": 8}
    method = RDUOT(RDUOTConfig(generator=generator, discriminator=discriminator, r1_gamma=50), 8).to(DEVICE)
    for parameter in method.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # wakes the layers that start near zero
    trained = method.generator if phase == "generator_phase" else method.discriminator
    method.requires_grad_(False)
    trained.requires_grad_()
    images = torch.rand(2, 3, 8, 8, device=DEVICE)
    gradients = []
    for op in (PlainOps(), fast):
        use_memory_format(method, op.memory_format)
        with ops.using(op), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            losses = getattr(method, phase)(Batch(images, Noise(torch.Generator(DEVICE).manual_seed(0)), images))
            gradients.append(torch.autograd.grad(sum(losses.values()), list(trained.parameters())))
    return list(zip(*gradients, strict=True))


@pytest.mark.parametrize("phase", PHASES)
def test_whole_phases_with_their_gradients(fast, phase):
    for expected, actual in phase_gradients(phase, fast()):
        assert (actual - expected).norm() <= 20 * TOLERANCE * expected.norm() + 1e-5


@on_a_cpu
@pytest.mark.parametrize("phase", PHASES)
def test_whole_phases_in_bfloat16(phase):
    torch.manual_seed(0)
    pairs = phase_gradients(phase, X86Ops(torch.bfloat16))
    expected, actual = (torch.cat([gradient.flatten() for gradient in side]) for side in zip(*pairs, strict=True))
    assert 0 < (actual - expected).norm() <= 0.1 * expected.norm()


# oneDNN picks a kernel by the shape, so maps smaller than the filter, odd widths and single images are all tried.
@on_a_cpu
@pytest.mark.parametrize("side", [1, 2, 7, 8])
@pytest.mark.parametrize(("samples", "inputs", "outputs"), [(64, 32, 48), (1, 3, 32), (12, 64, 6)])
def test_bfloat16_convolution(side, samples, inputs, outputs):
    torch.manual_seed(0)
    given = random(samples, inputs, side, side), random(outputs, inputs, 3, 3)
    assert_agree(lambda op: [op.conv(*given)], given, lambda: X86Ops(torch.bfloat16), tolerance=0.01)
