"""Every format of camera file, and lenses."""

import json

import cv2
import numpy as np
import pytest
from fake_video import CAMERA, SIZE, shot
from PIL import Image

from jaxdepth import InputError
from jaxdepth.formats.camera_files import camera_for, exif_camera, read_calibration
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.lens import Lens

K, D = [150, 0, 95.5, 0, 151, 63.5, 0, 0, 1], [-0.2, 0.05, 0.001, 0.002]
MATRIX = f"!!opencv-matrix\n   rows: 3\n   cols: 3\n   dt: d\n   data: {K}"
KALIBR = (
    f"  intrinsics: [150, 151, 95.5, 63.5]\n  distortion_coeffs: {D}\n  resolution: [192, 128]\n"
)
NERF = {"fl_x": 150, "fl_y": 151, "cx": 96, "cy": 64, "w": 192, "h": 128}
NERF |= dict(zip(("k1", "k2", "p1", "p2"), D, strict=True))
FILES = {
    "ros.yaml": f"image_width: 192\nimage_height: 128\ncamera_matrix:\n  data: {K}\n"
    "distortion_model: plumb_bob\ndistortion_coefficients:\n  data: [-0.2, 5e-2, 1e-3, 2e-3]",
    "opencv.yml": f"%YAML:1.0\n---\nM1: {MATRIX}\nD1: {D}",
    "opencv.xml": '<?xml version="1.0"?>\n<opencv_storage><cameraMatrix type_id="opencv-matrix">'
    f"<rows>3</rows><cols>3</cols><dt>d</dt><data>{' '.join(map(str, K))}</data></cameraMatrix>"
    f"<distCoeffs>{' '.join(map(str, D))}</distCoeffs></opencv_storage>",
    "camchain.yaml": f"cam0:\n  camera_model: pinhole\n  distortion_model: radtan\n{KALIBR}",
    "sensor.yaml": "%YAML:1.0\n# General\nsensor_type: camera\ncomment: VI-Sensor cam0 (MT9M034)\n"
    f"T_BS:\n  cols: 4\n  rows: 4\n  data: {np.eye(4).ravel().tolist()}\nresolution: [192, 128]\n"
    "intrinsics: [150, 151, 95.5, 63.5] #fu, fv, cu, cv\ndistortion_model: radial-tangential\n"
    f"distortion_coefficients: {D}",
    "orb.yaml": '%YAML:1.0\nCamera.type: "PinHole"\nCamera1.fx: 150\nCamera1.fy: 151\n'
    "Camera1.cx: 95.5\nCamera1.cy: 63.5\nCamera1.k1: -0.2\nCamera1.k2: 0.05\nCamera1.p1: 0.001\n"
    "Camera1.p2: 0.002\nViewer.PointSize:2",
    "cameras.txt": "# Camera list\n1 OPENCV 384 256 300 302 192 128 -0.2 0.05 0.001 0.002",
    "transforms.json": json.dumps(NERF),
    "each.json": json.dumps({"frames": [NERF | {"file_path": name} for name in "ab"]}),
    "plain.txt": "150 151 95.5 63.5 -0.2 0.05 0.001 0.002",
    "named.csv": "k1,k2,p1,p2,cx,cy,fx,fy\n-0.2,0.05,0.001,0.002,95.5,63.5,150,151",
}
PINHOLES = {
    "open3d.json": json.dumps({"intrinsic_matrix": np.reshape(K, (3, 3)).T.ravel().tolist()}),
    "realsense.json": json.dumps({"fx": 150, "fy": 151, "ppx": 95.5, "ppy": 63.5}),
    "calib.txt": "".join(f"P{n}: 150 0 95.5 {-n} 0 151 63.5 0 0 0 1 0\n" for n in range(4)),
}


def camera_in(file, name=""):
    return camera_for(read_calibration(file, name), SIZE, file, file)


@pytest.mark.parametrize("saved", ["{}", "\ufeff{}\n\n"], ids=["clean", "by Notepad"])
@pytest.mark.parametrize("name", FILES | PINHOLES)
def test_each_format_gives_the_same_camera(tmp_path, name, saved):
    text = saved.format((FILES | PINHOLES)[name])
    (tmp_path / name).write_text(text, "utf-8", newline="\n" if saved == "{}" else "\r\n")
    camera = camera_in(tmp_path / name)
    np.testing.assert_allclose(camera.matrix.ravel(), K)
    assert (list(camera.distortion), camera.fisheye) == (D if name in FILES else [], False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"cam0:\n{KALIBR}cam1:\n{KALIBR.replace('150', '140')}", "several cameras: cam0, cam1"),
        (f"cam0:\n  camera_model: omni\n{KALIBR}", "camera model omni"),
        (f"cam0:\n{KALIBR.replace('128', '192')}", "another shape"),
        (f"cam0:\n{KALIBR.replace('-0.2, ', '')}", "3 distortion coefficients"),
        ("1 FOV 192 128 150 150 96 64 0.9", "camera model FOV"),
        ("camera_matrix: [1, 2", "Cannot read"),
        ("camera_matrix: !!python/object/apply:os.getcwd []", "Cannot read"),
        ("camera_matrix: [1, 2, x]", "misstates"),
        ("name: front", "must hold a calibration"),
    ],
)
def test_a_file_that_is_ambiguous_or_wrong_says_why(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        camera_in(tmp_path / "c.yaml")
    if "cam1" in text:
        assert camera_in(tmp_path / "c.yaml", "cam1").matrix[0, 0] == 140


def test_a_photos_focal_length(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0xA405] = 36
    Image.new("RGB", (300, 200)).save(tmp_path / "a.jpg", exif=exif)
    assert exif_camera(tmp_path / "a.jpg", (200, 300)).matrix[0, 0] == pytest.approx(300)


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_lens_moves_pixels_as_opencv_does_and_moves_them_back(fisheye):
    lens = Lens(Camera(CAMERA, SIZE, "given", tuple(D), fisheye))
    arguments = (CAMERA.astype(float), np.array(D), np.eye(3), lens.pinhole.matrix.astype(float))
    maps = (cv2.fisheye if fisheye else cv2).initUndistortRectifyMap(
        *arguments, SIZE[::-1], cv2.CV_32F
    )
    seen = lens.undistort_label(np.ones(SIZE, bool))
    depth = shot(0)[1]
    expected = cv2.remap(shot(0)[0], *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    assert np.abs(lens.undistort(shot(0)[0]).astype(int) - expected)[seen].max() <= 1
    assert 0.5 < seen.mean() < 0.97 and lens.pinhole.matrix[0, 0] < CAMERA[0, 0]
    back = lens.distort(lens.undistort_label(depth))
    assert np.median(np.abs(back / depth - 1)) < 0.01 and np.mean(back > 0) > 0.95


@pytest.mark.parametrize(
    ("focal", "centre", "size", "distortion", "fisheye", "pinhole_focal"),
    [
        (458, (367, 248), (480, 752), (-0.2834, 0.0739, 0.0002, 0), False, 333.23993),
        (517, (318.6, 255.3), (480, 640), (0.2624, -0.9531, -0.0054, 0.0026, 1.1633), False, 517),
        (190.9, (255, 257), (512, 512), (0.0035, 0.0007, -0.002, 0.0002), True, 147.80167),
    ],
)
def test_a_lens_keeps_the_pinhole_that_stored_models_were_trained_on(
    focal, centre, size, distortion, fisheye, pinhole_focal
):
    matrix = np.float32([[focal, 0, centre[0]], [0, focal, centre[1]], [0, 0, 1]])
    lens = Lens(Camera(matrix, size, "given", distortion, fisheye))
    assert lens.pinhole.matrix[0, 0] == pytest.approx(pinhole_focal, rel=1e-6)
