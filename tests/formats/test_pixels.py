"""Pictures, videos and labels in each encoding give the values that they hold."""

import struct
from pathlib import Path

import av
import cv2
import numpy as np
import OpenEXR
import pytest
import tifffile
from fake_rgbd import DEPTHS, IMAGES, save
from fake_video import shot, walk, write_video
from PIL import Image

from jaxdepth import InputError
from jaxdepth.formats.clips import Clip
from jaxdepth.formats.discovery import find_clips
from jaxdepth.formats.images import read_image
from jaxdepth.formats.label_files import read_stored
from jaxdepth.formats.labels import checked_depth, resize_label

GREY = shot(0)[0][..., 1]
BARS = np.repeat(np.uint8([[200, 30, 30], [30, 200, 30], [90, 90, 90], [160, 120, 60]]), 16, 0)
BARS = np.repeat(BARS[None], 32, 0)


def decoded(path):
    return np.stack([frame.image() for frame in find_clips(path)[0][0].frames()])


def encode(file, frames, codec, pixels, **tags):
    with av.open(str(file), "w") as container:
        stream = container.add_stream(codec, 10)
        stream.height, stream.width, stream.pix_fmt = frames[0].height, frames[0].width, pixels
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for frame in (*frames, None):
            container.mux(stream.encode(frame))
    return file


def test_heic_is_upright_and_avif_and_jfif_are_read(tmp_path):
    image = read_image(Path(__file__).parents[1] / "samples/turned.HEIC").astype(int)
    corners = image[[8, 8, 56], [8, 88, 8]]
    assert image.shape == (64, 96, 3)
    np.testing.assert_allclose(corners, [(200, 30, 30), (0, 0, 0), (30, 30, 200)], atol=6)
    for name in ("a.avif", "a.jfif"):
        Image.fromarray(BARS).save(tmp_path / name, quality=95)
        np.testing.assert_allclose(read_image(tmp_path / name)[9, 8::16], BARS[9, 8::16], atol=6)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("10.png", (GREY / 255 * 1023).round().astype("u2")),
        ("12.png", (GREY / 255 * 4095).round().astype("u2")),
        ("unit.tif", GREY / np.float32(255)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_deep_picture_that_uses_its_range_reads_as_its_8_bit_copy(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("offset", "step", "dtype"), [(7600, 2, "u2"), (-300, 2, "i2"), (290.5, 0.05, "f4")]
)
def test_a_thermal_picture_keeps_its_contrast_despite_a_dead_pixel(tmp_path, offset, step, dtype):
    values = (offset + step * GREY.astype(float)).astype(dtype)
    values[0, 0] = np.nan if dtype == "f4" else 32000
    tifffile.imwrite(tmp_path / "a.tif", values)
    pixels = read_image(tmp_path / "a.tif")[1:, :, 0]
    assert np.ptp(pixels) == 255 and np.corrcoef(pixels.ravel(), GREY[1:].ravel())[0, 1] > 0.999


def test_12_bits_in_a_16_bit_colour_file_are_not_black(tmp_path):
    values = (BARS / 255 * 4095).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb")
    cv2.imwrite(str(tmp_path / "a.png"), values[..., ::-1])
    for name in ("a.tif", "a.png"):
        np.testing.assert_array_equal(read_image(tmp_path / name), BARS)


def test_a_16_bit_colour_file_is_turned_upright(tmp_path):
    values = (BARS / 255 * 4095).astype("u2")
    upside_down = (274, "H", 1, 3)  # TIFF's orientation tag
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extratags=[upside_down])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), BARS[::-1, ::-1])


def test_a_dark_8_bit_picture_is_not_brightened(tmp_path):
    Image.fromarray(BARS // 8).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), BARS // 8)


def test_a_thermal_clip_has_one_range_for_all_its_frames(tmp_path):
    frames = [7600 + 2 * GREY.astype("u2") for _ in range(3)]
    frames[1][:20, :20] = 8400  # something hot passes
    for n, values in enumerate(frames):
        save(tmp_path / f"frames/{n}.png", values)
    grey = [av.VideoFrame.from_ndarray(values, "gray16le") for values in frames]
    for path in (tmp_path / "frames", encode(tmp_path / "a.mkv", grey, "ffv1", "gray16le")):
        pixels = decoded(path)[:, 20:]
        assert np.ptp(pixels) > 80 and np.array_equal(pixels[0], pixels[1])


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((-1, 0, 0, 1), lambda x: x[:, :, ::-1]),
        ((1, 0, 0, -1), lambda x: x[:, ::-1]),
        ((0, 1, 1, 0), lambda x: x.swapaxes(1, 2)),
    ],
)
def test_a_mirrored_video(tmp_path, matrix, shown):
    file = write_video(tmp_path / "a.mp4", walk(2))
    plain = decoded(file)
    data = bytearray(file.read_bytes())
    a, b, c, d = (65536 * entry for entry in matrix)
    start = data.index(b"tkhd") + 44
    data[start : start + 20] = struct.pack(">5i", a, b, 0, c, d)
    file.write_bytes(data)
    np.testing.assert_array_equal(decoded(file), shown(plain))


def as_video(rgb, red, blue):
    """10-bit Y'CbCr frames, by the weights that a standard gives to red and blue."""
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)]
    planes = np.stack([64 + 876 * luma, *(512 + 896 * c for c in chroma)]).round().astype("<u2")
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(values.tobytes())
    return [frame], "ffv1", "yuv444p10le"


def test_bt709_colours(tmp_path):
    file = encode(tmp_path / "a.mkv", *as_video(BARS / 255, 0.2126, 0.0722), colorspace=1)
    np.testing.assert_allclose(decoded(file)[0, 9, 8::16], BARS[9, 8::16], atol=2)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_video_shows_a_picture_as_sdr_would_and_keeps_highlights_apart(tmp_path, transfer):
    linear = ((BARS / 255 + 0.055) / 1.055) ** 2.4
    linear[16:, :16], linear[16:, 16:32] = 1, 4  # white paper, and a lamp
    wide = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = 203 * linear @ wide.T
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-1 / 6)
        high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), high)
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    (pixels,) = decoded(encode(tmp_path / "a.mkv", *as_video(signal, 0.2627, 0.0593), **tags))
    np.testing.assert_allclose(pixels[4, 8::16], BARS[4, 8::16], atol=5)
    assert 230 < pixels[24, 8, 0] < pixels[24, 24, 0] - 10


@pytest.mark.parametrize(
    "names",
    [
        ["41.0", "41.05", "41.1", "41.15", "100.0"],
        ["1.1", "1.2", "1.10", "2.0"],
        ["frame.8", "Frame.9", "frame.10", "frame.11"],
        ["take1e2", "take1e10", "take2e1"],
        ["1403636579763555584", "1403636579763555585", "11403636579763555584"],
    ],
)
def test_frames_are_ordered_by_their_counts_or_decimal_times(tmp_path, names):
    for name in names:
        save(tmp_path / f"{name}.png", IMAGES[0])
    assert [file.stem for file in find_clips(tmp_path)[0][0].pictures] == names


def pfm(file, depth, kind="Pf", scale=-1.0, newline="\n"):
    header = newline.join([kind, "32 24", str(scale), ""])
    values = np.dstack([depth[::-1]] * (3 if kind == "PF" else 1))
    file.write_bytes(header.encode() + values.astype("<f4" if scale < 0 else ">f4").tobytes())


def exr(file, **channels):
    OpenEXR.File({}, {k: v.astype("f4") for k, v in channels.items()}).write(str(file))


LABELS = {
    "a.pfm": pfm,
    "b.PFM": lambda file, depth: pfm(file, depth, "PF", scale=1.0),
    "c.pfm": lambda file, depth: pfm(file, depth, scale=-0.003922, newline="\r\n"),
    "a.exr": lambda file, depth: exr(file, Y=depth),
    "b.exr": lambda file, depth: exr(file, R=depth, G=depth, B=depth),
    "c.exr": lambda file, depth: exr(file, R=0 * depth, G=0 * depth, B=0 * depth, Z=depth),
    "a.npz": lambda file, depth: np.savez_compressed(file, depth),
    "b.npz": lambda file, depth: np.savez(file, confidence=0 * depth, depth=depth),
    "a.tiff": lambda file, depth: tifffile.imwrite(file, depth, compression="zlib"),
}


@pytest.mark.parametrize("name", LABELS)
def test_each_label_format_is_read_and_a_cut_file_is_named(tmp_path, name):
    file = tmp_path / name
    LABELS[name](file, DEPTHS[0])
    np.testing.assert_allclose(read_stored(file), DEPTHS[0], rtol=1e-6)
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=f"Cannot read the depth file .*{name}"):
        read_stored(file)


def test_an_ambiguous_label_file_names_its_arrays(tmp_path):
    np.savez(tmp_path / "a.npz", near=DEPTHS[0], far=DEPTHS[0])
    with pytest.raises(InputError, match="holds near, far"):
        read_stored(tmp_path / "a.npz")


def test_a_label_may_be_smaller_than_its_image_but_not_of_another_shape():
    label = np.array([[1, np.nan, -1, 2], [np.inf, 3, 0, 1e300], [4, 5, 6, 7]])
    checked = checked_depth(IMAGES[0], label, "frame", cap=10)
    assert checked.tolist() == [[1, 0, 0, 2], [0, 3, 0, 0], [4, 5, 6, 7]]
    with pytest.raises(InputError, match="proportions must agree"):
        checked_depth(IMAGES[0], label.T, "frame", cap=10)


def test_every_sparse_point_lands_on_its_pixel_and_the_nearest_wins():
    rng = np.random.default_rng(0)
    label = np.zeros((1080, 1920))
    expected = np.zeros((64, 96))
    for depth in np.sort(rng.uniform(1, 50, 3000))[::-1]:
        row, column = rng.integers(1080), rng.integers(1920)
        label[row, column] = depth
        expected[int((row + 0.5) * 64 / 1080), int((column + 0.5) * 96 / 1920)] = depth
    np.testing.assert_array_equal(resize_label(label, (64, 96)), expected)
    assert set(resize_label(expected, (128, 96)).flat) == set(expected.flat)


def test_a_clip_measures_upright(tmp_path):
    assert Clip("a", write_video(tmp_path / "a.mp4", walk(1), turn=90)).measure()[0] == (128, 192)
