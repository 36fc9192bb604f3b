"""`jaxdepth predict --features`."""

import numpy as np
from fake_video import SIZE, shot
from made_up_models import made_up_model, small_networks  # noqa: F401
from PIL import Image

from jaxdepth.methods.structure_pictures import FeaturePainter, principal_picture

IMAGE = shot(0)[0]


def test_a_feature_picture_is_the_clipped_first_component_with_a_fixed_sign():
    rng = np.random.default_rng(0)
    ramp = np.linspace(0, 1, 1200).reshape(40, 30)
    features = 7 + ramp[..., None] * rng.normal(size=8) + 1e-3 * rng.normal(size=(40, 30, 8))
    expected = np.clip((ramp - 0.05) / 0.9, 0, 1)
    for sign in (1, -1):
        np.testing.assert_allclose(principal_picture(sign * features), expected, atol=5e-3)
    assert not principal_picture(np.ones((4, 4, 2))).any()


def test_a_structure_centric_run_gets_every_picture_at_the_images_size(cli, trained, tmp_path):
    out = tmp_path / "out"
    for name in ("a.png", "a_texture.png"):  # the second's preview must not replace a picture
        Image.fromarray(IMAGE).save(tmp_path / name)
    cli("predict", trained, tmp_path, "--out", out, "--features")
    assert len(list(out.glob("a*"))) == 2 * 7
    pictures = [np.asarray(Image.open(out / f"a_{name}.png")) for name in FeaturePainter.NAMES]
    assert [picture.shape for picture in pictures] == [SIZE] * 4 + [(*SIZE, 3)]
    assert len({picture.tobytes() for picture in pictures}) == 5
    assert all(np.ptp(picture) for picture in pictures)


def test_any_other_model_gets_the_picture_of_its_encoder(cli, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    model = made_up_model().save(tmp_path)
    printed = cli("predict", model, tmp_path / "a.png", "--out", tmp_path / "out", "--features")
    assert "no networks for: texture, teacher, illumination, reflectance." in printed
    picture = np.asarray(Image.open(tmp_path / "out/a_structure.png"))
    assert (picture.shape, picture.min(), picture.max()) == (SIZE, 0, 255)
