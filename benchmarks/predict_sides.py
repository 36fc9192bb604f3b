"""The two sides of `predict.py --against-transformers`: from a uint8 image to depth at its size."""

from typing import Any

import numpy as np


class Side:
    """`variant` is a precision, and for PyTorch maybe channels-last."""

    def __init__(self, library: str, model: str, variant: str, size: tuple[int, int]) -> None:
        self.image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
        self.predict = {"jaxdepth": _jaxdepth, "transformers": _transformers}[library](
            model, variant
        )

    def steps(self, count: int) -> None:
        for _ in range(count):
            self.output = self.predict(self.image)

    def result(self) -> np.ndarray:
        return self.output


def _jaxdepth(name: str, variant: str) -> Any:
    import jaxdepth

    model = jaxdepth.load(name, dtype=variant)
    return model.predict if model.metric else lambda image: 1 / model.predict(image)


def _transformers(name: str, variant: str) -> Any:
    import torch
    import transformers

    dtype = torch.bfloat16 if "bfloat16" in variant else torch.float32
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    network = transformers.AutoModelForDepthEstimation.from_pretrained(name, dtype=dtype).eval()
    layout = torch.channels_last if "channels-last" in variant else torch.contiguous_format
    network = network.to(memory_format=layout)

    @torch.inference_mode()
    def predict(image: np.ndarray) -> np.ndarray:
        pixels = processor(image, return_tensors="pt").pixel_values
        outputs = network(pixels.to(dtype, memory_format=layout))
        (found,) = processor.post_process_depth_estimation(outputs, [image.shape[:2]])
        return found["predicted_depth"].float().numpy()

    return predict
