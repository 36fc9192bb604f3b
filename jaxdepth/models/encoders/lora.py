"""Low-rank adapters (Hu et al., ICLR 2022) for a transformer's stacked linear maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import nnx

from jaxdepth.models.arrays import AdapterParam
from jaxdepth.models.layers import filled, uniform


def adapters(blocks: nnx.Dict, rank: int, rngs: nnx.Rngs) -> nnx.Dict:
    """`NAME_down` and `NAME_up` for each `NAME_kernel`. Their product starts at 0."""
    made = {}
    for name in sorted(key.removesuffix("_kernel") for key in blocks if key.endswith("_kernel")):
        layers, inputs, outputs = blocks[f"{name}_kernel"].shape
        made[f"{name}_down"] = AdapterParam(uniform(rngs, (layers, inputs, rank), inputs)[...])
        made[f"{name}_up"] = AdapterParam(filled((layers, rank, outputs), 0))
    return nnx.Dict(made)


def merged(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The same function without adapters: each product is added to its kernel."""
    plain = {name: array for name, array in arrays.items() if "encoder.lora." not in name}
    for name in arrays.keys() - plain.keys():
        if (stem := name.removesuffix("_down")) != name:
            kernel = stem.replace(".lora.", ".blocks.") + "_kernel"
            plain[kernel] = np.asarray(plain[kernel]) + np.matmul(
                arrays[name], arrays[f"{stem}_up"]
            )
    return plain
