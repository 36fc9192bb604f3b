"""A depth network with its weights, ready for images of any size."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, UInt8

from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.images import covering, read_image, resize_image, resize_map
from jaxdepth.formats.lens import Lens, lens_of, pinhole_of
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.confidence import confidence
from jaxdepth.inference.familiarity import KEY
from jaxdepth.inference.resizing import resize_images, resize_maps, resize_maps_bicubic
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton, check_shapes, under
from jaxdepth.models.decoders.prediction import SKY
from jaxdepth.models.depth import DepthKind, DepthNetwork
from jaxdepth.models.encoders.dinov2_files import PATCH
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.locations import location
from jaxdepth.storage.model_file import model_file, write_model
from jaxdepth.training.config.schema import network_settings

BATCH = 4


class Output(NamedTuple):
    """What the network gives for one image."""

    inverse_depth: Float[np.ndarray, "h w"]
    descriptor: Float[np.ndarray, " c"]  # for `familiarity`
    confidence: Float[np.ndarray, "h w"] | None = None


class Model:
    """What `load`, `build` and `train` return. It never changes.

    Attributes:
        size: the network's input, as (height, width). With `keep_shape`, the input covers it.
        kind: "metric" for metres, "scale" if each image has its own unknown factor, and "affine" if
            its inverse depth has an unknown shift too.
        seen: the corruptions that its training imitated.
        record: its settings and cameras, as `save` stores them.
    """

    def __init__(
        self,
        skeleton: Skeleton[DepthNetwork],
        arrays: Arrays,
        record: Mapping[str, Any],
        dtype: str = "float32",
    ) -> None:
        self.record = {key: value for key, value in record.items() if key != "checksums"}
        settings = record["settings"]
        height, width, self.keep_shape = (settings[k] for k in ("height", "width", "keep_shape"))
        # Such a model resizes as `transformers` does, to true patches even if it trained on cells.
        self.bicubic = network_settings(settings).is_depth_anything
        if self.bicubic and (height % PATCH or width % PATCH):
            height, width = PATCH * height // 16, PATCH * width // 16
        self.size: Size = (height, width)
        self._dtype = dtype
        self.kind: DepthKind = record["kind"]
        self.seen = tuple(record.get("seen_corruptions", ()))
        self._skeleton, self._arrays = skeleton, jax.device_put(arrays)

    def __repr__(self) -> str:
        parts = (self.record["settings"][part]["name"] for part in ("encoder", "decoder"))
        return f"<jaxdepth model: {' and '.join(parts)}, {self.kind} depth>"

    @property
    def metric(self) -> bool:
        return self.kind == "metric"

    @property
    def params(self) -> Arrays:
        """The weights of the `encoder.` and the `decoder.`. Batch statistics are not among them."""
        names = self._skeleton.names_of(nnx.Param)
        return {name: array for name, array in self._arrays.items() if name in names}

    def apply(self, params: Arrays, image: Float[Array, "*n H W 3"]) -> Float[Array, "*n H W"]:
        """Depth from RGB in [0, 1], as a pure function. `params` may be some of them only."""
        image = jnp.asarray(image)
        if image.ndim < 3 or image.shape[-1] != 3 or not jnp.issubdtype(image.dtype, jnp.floating):
            raise InputError(
                "apply takes floats in [0, 1] of shape (..., height, width, 3), not "
                f"{image.dtype} of shape {image.shape}."
            )
        x = image.reshape(-1, *image.shape[-3:]).astype(jnp.float32)
        if x.shape[1:3] != (size := self.input_size(x.shape[1:3])):
            x = resize_images(x, size, in_bytes=False, bicubic=self.bicubic)
        inverse_depth = self._skeleton.build(self._replaced(params))(x)
        return self.depth_from(inverse_depth, image.shape[-3:-1]).reshape(image.shape[:-1])

    def with_params(self, params: Any, *, kind: DepthKind | None = None) -> "Model":
        """A model with a copy of these: some or all of `params`, or a state of `experiment`.

        Give `kind` if your training has changed what the depth means.
        """
        if (kind := kind or self.kind) not in get_args(DepthKind):
            raise unknown("kind of depth", kind, get_args(DepthKind))
        given = params if isinstance(params, Mapping) else params.params | params.stats
        arrays = self._replaced(jax.device_put(dict(given), may_alias=False))
        record = {key: value for key, value in self.record.items() if key not in ("step", KEY)}
        record |= {"kind": kind, "metric": kind == "metric"}
        return Model(self._skeleton, arrays, record, self._dtype)

    def save(self, path: str | Path) -> Path:
        """Writes one safetensors file, which serves wherever a MODEL is taken."""
        arrays = {f"depth.{name}": array for name, array in self._arrays.items()}
        return write_model(model_file(location(path)), self.record, arrays)

    def predict(self, image: Any) -> Any:
        """Float32 depth at the image's own size, for uint8 RGB or the path of a picture.

        A batch of shape (n, height, width, 3) gives a batch, and a list gives a list. A model that
        knows its camera's lens undistorts images of that shape, and gives 0 on a rim that it cuts.
        """
        if isinstance(image, list | tuple) and all(np.ndim(each) in (0, 3) for each in image):
            return [self.predict(each) for each in image]
        image = read_image(location(image)) if isinstance(image, str | Path) else np.asarray(image)
        is_rgb = image.dtype == np.uint8 and image.ndim in (3, 4) and image.shape[-1] == 3
        if not (is_rgb and image.size):
            raise InputError(
                "predict takes a path, a uint8 RGB image of shape (height, width, 3), or a batch "
                f"of them, not {image.dtype} of shape {image.shape}."
            )
        images, size = image.reshape(-1, *image.shape[-3:]), image.shape[-3:-1]
        if lens := self._lens_for(size):
            images = np.stack([lens.undistort(each) for each in images])
        maps = self.inverse_depths(images, batch=BATCH if len(images) > 1 else 1)
        depths = (self.depth_at(each, size) for each in maps)
        return np.stack([*(map(lens.distort, depths) if lens else depths)]).reshape(
            image.shape[:-1]
        )

    @property
    def cameras(self) -> dict[str, Camera]:
        """Of its training data, by clip."""
        return {k: Camera.from_json(v) for k, v in self.record.get("cameras", {}).items()}

    def without_lens(self) -> "Model":
        """For images that are undistorted already."""
        cameras = {k: pinhole_of(each).to_json() for k, each in self.cameras.items()}
        return Model(self._skeleton, self._arrays, self.record | {"cameras": cameras}, self._dtype)

    def _lens_for(self, size: Size) -> Lens | None:
        camera = next((each for each in self.cameras.values() if each.fits(size)), None)
        return lens_of(camera) if camera else None

    def input_size(self, shape: tuple[int, ...]) -> Size:
        """What an image of this height and width is resized to."""
        return covering(shape, self.size, PATCH) if self.keep_shape else self.size

    def depth_at(
        self, inverse_depth: Float[np.ndarray, "h w"], size: Size
    ) -> Float[np.ndarray, "H W"]:
        """Resizes what the network learned: depth if it is metric, and inverse depth otherwise."""
        if self.bicubic:
            return np.asarray(_jitted_bicubic(inverse_depth[None], size, self._outputs_depth))[0]
        if self.metric:
            return resize_map(1 / inverse_depth, size)
        return 1 / resize_map(inverse_depth, size)

    def depth_from(self, inverse_depth: Float[Array, "n h w"], size: Any) -> Float[Array, "n H W"]:
        """`depth_at` in JAX, for a batch."""
        if self.bicubic:
            return _bicubic_depth(inverse_depth, size, self._outputs_depth)
        if self.metric:
            return resize_maps(1 / inverse_depth, size)
        return 1 / resize_maps(inverse_depth, size)

    def inverse_depths(
        self, images: Iterable[UInt8[np.ndarray, "_ _ 3"]], batch: int = BATCH
    ) -> Iterator[Float[np.ndarray, "h w"]]:
        """The network's own output for each image, in order. Each device takes `batch` at once.

        A `batch` of 1 uses one device.
        """
        return (each.inverse_depth for each in self.outputs(map(self.resized, images), batch))

    def resized(self, image: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "h w 3"]:
        return resize_image(image, self.input_size(image.shape[:2]), self.bicubic)

    def outputs(
        self, resized: Iterable[UInt8[np.ndarray, "_ _ 3"]], batch: int = BATCH, sure: bool = False
    ) -> Iterator[Output]:
        """`inverse_depths`, for resized images. `sure` adds confidence, in twice the time."""
        devices = tuple(jax.local_devices()[: 1 if batch == 1 else None])
        forward = _forward(
            self._skeleton,
            devices,
            dispatch.precision(self._dtype, devices),
            self.kind if sure else None,
        )
        mesh = Mesh(np.array(devices), ("data",))
        everywhere, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("data",)))
        arrays = jax.device_put(self._arrays, everywhere)
        count = len(devices) * (1 if self.keep_shape else batch)  # one large image fills a device
        running: list[tuple[Any, int]] = []
        for _, alike in itertools.groupby(resized, np.shape):
            while group := list(itertools.islice(alike, count)):
                padded = np.stack(group + group[-1:] * (count - len(group)))  # one compile
                running.append((forward(arrays, jax.device_put(padded, split)), len(group)))
                if len(running) > 1:  # the newer runs while the caller works on the older
                    yield from _fetched(*running.pop(0))
        for each in running:
            yield from _fetched(*each)

    def network(self) -> DepthNetwork:
        """The Flax module, from RGB in [0, 1] at `size` to inverse depth."""
        return self._skeleton.build(self._arrays)

    def with_arrays(self, arrays: Arrays) -> "Model":
        """The same network with other weights and statistics, unchecked and not copied."""
        return Model(self._skeleton, arrays, self.record, self._dtype)

    @property
    def _outputs_depth(self) -> bool:
        return not self.record["settings"]["decoder"]["relative"]

    def _replaced(self, given: Mapping[str, Array]) -> Arrays:
        """In a state, the names begin with `depth.`, and other networks' stand beside them."""
        arrays = self._arrays | (under("depth", given) or dict(given))
        check_shapes(arrays, self._arrays, "The dictionary of parameters")
        return arrays


def _fetched(outputs: list[Array], used: int) -> Iterator[Output]:
    return itertools.starmap(Output, zip(*(np.asarray(x)[:used] for x in outputs), strict=True))


def _bicubic_depth(
    inverse_depth: Float[Array, "n h w"], size: Size, as_depth: bool
) -> Float[Array, "n H W"]:
    if as_depth:
        return jnp.maximum(resize_maps_bicubic(1 / inverse_depth, size), 1e-3)
    return 1 / jnp.maximum(resize_maps_bicubic(inverse_depth, size), SKY)


_jitted_bicubic = jax.jit(_bicubic_depth, static_argnums=(1, 2))


@functools.lru_cache(maxsize=8)
def _forward(
    skeleton: Skeleton[DepthNetwork], devices: tuple[jax.Device, ...], dtype: str, kind: str | None
) -> jax.stages.Wrapped:
    """Models that differ only in their weights share what the first one compiled.

    With `kind`, it also gives the confidence.
    """

    def forward(arrays: Arrays, images: UInt8[Array, "b h w 3"]) -> list[Array]:
        network, x = skeleton.build(arrays), (images.astype(jnp.float32) / 255).astype(dtype)
        # By default, an accelerator rounds float32 products, which moves depth by up to 1%.
        with jax.default_matmul_precision("highest" if dtype == "float32" else "default"):
            inverse_depth = network.decoder(features := network.encoder(x), x, False).inverse_depth
            found = [inverse_depth, jnp.mean(features[-1], (1, 2), jnp.float32)]
            if kind:
                found.append(confidence(inverse_depth, network(x[:, :, ::-1]), kind == "metric"))
        return found

    return dispatch.jit(forward, devices)
