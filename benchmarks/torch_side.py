"""PyTorch's side of `train_step.py`."""

import functools
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
import torch_baseline
import torch_monovit
from torch.utils.flop_counter import FlopCounterMode


class Side:
    """The baseline, started from the weights and the batch that jaxdepth's side wrote."""

    def __init__(
        self,
        folder: Path,
        gpu: bool,
        precision: str,
        tuned: bool = False,
        compiled: bool = False,
        monovit: bool = False,
    ) -> None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")  # a cold compile
        self.folder, self.device = folder, "cuda" if gpu else "cpu"
        self.autocast = functools.partial(
            torch.autocast, self.device, torch.bfloat16, enabled=precision == "bfloat16"
        )
        torch.backends.cudnn.benchmark = tuned
        layout = torch.channels_last if tuned else torch.contiguous_format
        self.networks = torch_baseline.Networks()
        self.compared = not monovit
        if monovit:
            self.networks.depth["encoder"] = encoder = torch_monovit.MPViT()
            self.networks.depth["decoder"] = torch_monovit.Decoder(encoder.channels)
        else:
            self.networks.load_state_dict(self._read("weights"))
        self.networks.to(self.device, memory_format=layout)
        adam = torch.optim.AdamW if monovit else torch.optim.Adam
        self.optimizer = adam(self.networks.parameters(), 1e-4, fused=tuned or None)
        self.forward = torch.compile(self.networks) if compiled else self.networks
        self.photometric = torch.compile(torch_baseline.scale_loss, disable=not compiled)

        batch = safetensors.numpy.load_file(folder / "batch")
        frames, seen = (
            torch.tensor(batch[name]).permute(1, 0, 4, 2, 3).contiguous().to(self.device)
            for name in ("frames", "jittered")
        )
        pairs = torch.cat([seen[:2], seen[1:]], 2).flatten(0, 1)
        self.inputs = [x.contiguous(memory_format=layout) for x in (seen[1], pairs)]
        rows, columns = np.indices(frames.shape[3:]).reshape(2, -1)
        rays = np.linalg.inv(batch["camera"]) @ np.stack([columns, rows, np.ones_like(rows)])
        geometry = (torch.tensor(x).float().to(self.device) for x in (batch["camera"], rays))
        self.constants = (frames / 255, *geometry)

    def _read(self, name: str) -> dict[str, torch.Tensor]:
        return torch_baseline.from_jaxdepth(safetensors.numpy.load_file(self.folder / name))

    def _step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        with self.autocast():
            outputs, motion = self.forward(*self.inputs)
        loss = torch_baseline.loss(outputs, motion, *self.constants, self.photometric)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def first_step(self) -> dict[str, Any]:
        """Its loss, and how far its gradient is from jaxdepth's, as a share of its length."""
        started = time.perf_counter()
        loss = float(self._step())
        figures = {"loss": loss, "first_step_seconds": time.perf_counter() - started}
        if not self.compared:
            return figures
        theirs = self._read("gradients")
        ours = {name: p.grad.cpu() for name, p in self.networks.named_parameters()}
        distance = sum((ours[name] - theirs[name]).square().sum() for name in ours)
        length = sum(gradient.square().sum() for gradient in ours.values())
        return figures | {"gradient_difference": float(distance / length) ** 0.5}

    def steps(self, count: int) -> None:
        float([self._step() for _ in range(count)][-1])

    def device_memory(self) -> int:
        return torch.cuda.max_memory_allocated()

    def describe(self) -> dict[str, Any]:
        """The operations in a step's convolutions and products, and this side's versions."""
        with FlopCounterMode(display=False) as counter:
            self._step()
        return {"flop": counter.get_total_flops(), "torch": torch.__version__}

    def matmul_rate(self, precision: str) -> float:
        """The best FLOP/s of a large product."""
        size = 8192 if self.device == "cuda" else 2048
        x, seconds = torch.rand(size, size, dtype=getattr(torch, precision), device=self.device), []
        for _ in range(10):
            started = time.perf_counter()
            float((x @ x)[0, 0])
            seconds.append(time.perf_counter() - started)
        return 2 * size**3 / min(seconds)
