"""A rendered drive in KITTI raw's layout, with calibration and lidar."""

import numpy as np
from PIL import Image

from jaxdepth.data.sources.scene import random_street, render

DAY = "2011_09_26"
DRIVE = f"{DAY}/{DAY}_drive_0001_sync"
SIZE = (60, 200)
CAMERAS = {
    2: np.array([[110, 0, 97.5], [0, 110, 28.5], [0, 0, 1]]),
    3: np.array([[120, 0, 101.5], [0, 120, 30.5], [0, 0, 1]]),
}
CAMERA_FROM_LIDAR = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]])


def image_file(root, number, camera=2):
    return root / DRIVE / f"image_0{camera}" / "data" / f"{number:010d}.png"


def scan_file(root, number):
    return root / DRIVE / "velodyne_points" / "data" / f"{number:010d}.bin"


def view(number, camera=2):
    """Return a frame's image and its true depth. The camera moves 0.4 m in each frame."""
    pose = np.eye(4)
    pose[2, 3] = 0.4 * number
    return render(random_street(np.random.default_rng(3)), CAMERAS[camera], pose, SIZE)


def write_kitti(root):
    """Write eight frames of both cameras, their scans, the calibration and the split lists."""
    for number in range(8):
        for camera in CAMERAS:
            image_file(root, number, camera).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(view(number, camera)[0]).save(image_file(root, number, camera))
        rows, columns = np.indices(SIZE)[:, ::3, ::2].reshape(2, -1)
        rays = np.linalg.inv(CAMERAS[2]) @ np.stack([columns, rows, np.ones_like(rows)])
        points = (rays * view(number)[1][rows, columns]).T @ CAMERA_FROM_LIDAR
        scan_file(root, number).parent.mkdir(parents=True, exist_ok=True)
        np.pad(points, ((0, 0), (0, 1))).astype("<f4").tofile(scan_file(root, number))

    def write(name, entries):
        lines = [f"{key}: {' '.join(map(str, np.ravel(v)))}" for key, v in entries.items()]
        (root / DAY / name).write_text("\n".join(["calib_time: 09-Jan-2012 13:57:47", *lines, ""]))

    entries = {"R_rect_00": np.eye(3)}
    for camera, matrix in CAMERAS.items():
        entries |= {f"S_rect_0{camera}": SIZE[::-1], f"P_rect_0{camera}": matrix @ np.eye(3, 4)}
    write("calib_cam_to_cam.txt", entries)
    write("calib_velo_to_cam.txt", {"R": CAMERA_FROM_LIDAR, "T": np.zeros(3)})

    (root / "splits").mkdir()
    splits = {"train": ["1 l", "2 l", "3 l", "4 r", "5 r"], "val": ["6 l"], "test": ["0 l", "7 l"]}
    for name, lines in splits.items():
        text = "".join(f"{DRIVE} {line}\n" for line in lines)
        (root / "splits" / f"{name}_files.txt").write_text(text)
    return root
