"""Three whole iterations of the real trainer against the authors' code."""

from dataclasses import replace

import pytest
import torch
from goldens import GOLDEN, ScriptedNoise, discriminator_config, golden_arrays, golden_discriminator, golden_json

from robbench.baselines.authors import load_generator
from robbench.baselines.methods.ddgan import DDGAN
from robbench.baselines.methods.rduot import RDUOT
from robbench.baselines.methods.uotm import UOTM
from robbench.benchmark.training.engine import Engine
from robbench.benchmark.training.trainer import Trainer

TRACES = golden_json("training_steps")


def golden_method(name, settings):
    kind, prefix = {"ddgan": (DDGAN, ""), "rduot": (RDUOT, ""), "uotm": (UOTM, "uotm_")}[name.split("_")[0]]
    generator = load_generator(GOLDEN / f"{prefix}generator.pth").requires_grad_()
    transport = {}
    if kind is not DDGAN:
        weight = settings["tau"] * 3 * generator.size**2
        transport = {"cost_weight": weight, "conjugate": settings["conjugate"], "loss_form": name.split("_")[1]}
    config = kind.config_class(
        generator=generator.config,
        discriminator=discriminator_config("small"),
        images=12,
        batch_size=4,
        lr_hold_images=4,
        cosine_images=4 * settings["cosine_epochs"],
        generator_lr=settings["lr_g"],
        discriminator_lr=settings["lr_d"],
        ema_decay=settings["ema_decay"],
        r1_gamma=settings["r1_gamma"],
        r1_every=settings["lazy_reg"],
        **transport,
    )
    method = kind(config, generator.size)
    method.generator, method.discriminator = generator, golden_discriminator(f"{prefix}small")
    return method, golden_arrays(f"{prefix}generator_io")


@pytest.mark.parametrize("plain", [True, False])
@pytest.mark.parametrize("name", TRACES)
def test_three_iterations(name, plain, monkeypatch):
    trace, inputs = TRACES[name], golden_arrays("training_inputs")
    method, probe = golden_method(name, trace["settings"])
    size = method.size
    inputs = {key: x[..., :size, :size] if x.ndim > 4 else x for key, x in inputs.items()}
    order = ("t", "noise_prev", "noise_step", "z", "noise_post") if method.timed else ("noise_step", "z")

    engine = replace(Engine.choose(torch.device("cpu"), plain), training_dtype=torch.float32)
    trainer = Trainer(method, engine, seed=0)
    trainer.noise = ScriptedNoise(inputs[key][i, phase] for i in range(3) for phase in (0, 1) for key in order)
    # The golden images are not on the 8-bit grid.
    monkeypatch.setattr("robbench.benchmark.training.trainer.to_signed", lambda _: inputs["x0"][trainer.step])
    seen = {}

    def record(optimizer, *_):
        group, key = optimizer.param_groups[0], "g" if optimizer is trainer.optimizers[method.generator] else "d"
        seen[f"lr_{key}"] = group["lr"]
        seen[f"grad_norm_{key}"] = torch.nn.utils.get_total_norm([p.grad for p in group["params"]]).item()

    for optimizer in trainer.optimizers.values():
        optimizer.register_step_pre_hook(record)

    for expected in trace["steps"]:
        trainer.train_on(trainer.pixels)
        logs = trainer.take_logs()
        seen |= {"step": trainer.step - 1, "loss_real": logs["loss_real"], "loss_fake": logs["loss_generated"]}
        seen |= {"r1": logs.get("loss_r1", 0), "loss_g": logs["loss_generator"]}
        assert seen == pytest.approx(expected | {"r1": expected["r1"] or 0}, rel=1e-3)

    for key, generator in (("probe_live", method.generator), ("probe_ema", trainer.sampler().generator)):
        output = generator(probe["x"], probe.get("t"), probe["z"])[:, :, 5, 7].flatten()
        assert output.tolist() == pytest.approx(trace[key], rel=1e-3, abs=1e-4)
