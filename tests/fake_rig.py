"""One rendered recording, written as rigs write theirs."""

import numpy as np
from fake_video import CAMERA, SIZE, pose, shot
from PIL import Image
from scipy.spatial.transform import Rotation

COUNT = 8
POSES = np.array([pose(n) for n in range(COUNT)])
(FX, _, CX), (_, FY, CY), _ = CAMERA.tolist()
# A robot's axes are forward, left and up.
BODY_FROM_CAMERA = np.array([[0, 0, 1, 0.2], [-1, 0, 0, 0.1], [0, -1, 0, 0.3], [0, 0, 0, 1]])


def millimetres(n):
    return np.round(1000 * shot(n)[1]).astype(np.uint16)


def quaternion(matrix):
    return Rotation.from_matrix(matrix[:3, :3]).as_quat()


def ros_yaml(file, model="plumb_bob", distortion=(0, 0, 0, 0, 0)):
    file.write_text(
        f"image_width: {SIZE[1]}\nimage_height: {SIZE[0]}\ndistortion_model: {model}\n"
        f"camera_matrix: {{rows: 3, cols: 3, data: {CAMERA.ravel().tolist()}}}\n"
        f"distortion_coefficients: {{data: {list(distortion)}}}\n"
    )
    return file


def seven_scenes(root):
    root.mkdir(parents=True)
    for n in range(COUNT):
        Image.fromarray(shot(n)[0]).save(root / f"frame-{n:06d}.color.png")
        Image.fromarray(millimetres(n)).save(root / f"frame-{n:06d}.depth.png")
        np.savetxt(root / f"frame-{n:06d}.pose.txt", POSES[n])
    np.savetxt(root / "camera-intrinsics.txt", CAMERA)
    return f"rgbd:{root}"


def scannet(root):
    for name in ("color", "depth", "pose", "intrinsic"):
        (root / name).mkdir(parents=True)
    for n in range(COUNT):  # from 7, so that 10 must follow 9
        Image.fromarray(shot(n)[0]).save(root / f"color/{n + 7}.png")
        Image.fromarray(millimetres(n)).save(root / f"depth/{n + 7}.png")
        np.savetxt(root / f"pose/{n + 7}.txt", POSES[n])
    np.savetxt(
        root / "intrinsic/intrinsic_color.txt", np.pad(CAMERA, (0, 1)) + np.diag([0, 0, 0, 1])
    )
    return f"rgbd:{root}"


def bag(path, poses="odometry", cameras=("front",)):
    """ROS 1 for a name that ends in .bag, and ROS 2 otherwise."""
    from rosbags import rosbag1, rosbag2, typesys

    old = path.suffix == ".bag"
    store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if old else typesys.Stores.LATEST)
    if old:
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(typesys.get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
    connections = {}

    def make(kind, *values):
        return store.types[kind.replace("/", "/msg/")](*values)

    def header(n, frame):
        stamp = make("builtin_interfaces/Time", 1000, n * 10**8)
        return make("std_msgs/Header", *([n] if old else []), stamp, frame)

    def write(topic, n, message):
        kind = message.__msgtype__
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, kind, typestore=store)
        serialise = store.serialize_ros1 if old else store.serialize_cdr
        writer.write(connections[topic], 2000 * 10**9 + n * 10**8, serialise(message, kind))

    def image(n, pixels, encoding):
        data = np.frombuffer(pixels.tobytes(), np.uint8)
        return make(
            "sensor_msgs/Image",
            header(n, "optical"),
            *SIZE,
            encoding,
            0,
            data.size // SIZE[0],
            data,
        )

    def transform(topic, n, parent, child, matrix):
        turn = make("geometry_msgs/Quaternion", *quaternion(matrix))
        moved = make("geometry_msgs/Transform", make("geometry_msgs/Vector3", *matrix[:3, 3]), turn)
        stamped = make("geometry_msgs/TransformStamped", header(n, parent), child, moved)
        write(topic, n, make("tf2_msgs/TFMessage", [stamped]))

    with rosbag1.Writer(path) if old else rosbag2.Writer(path, version=9) as writer:
        transform("/tf_static", 0, "base", "optical", BODY_FROM_CAMERA)
        for n in range(COUNT):
            for name in cameras:
                write(f"/{name}/image_raw", n, image(n, shot(n)[0][..., ::-1], "bgr8"))
                matrices = (
                    np.zeros(5),
                    CAMERA.ravel().astype(float),
                    np.eye(3).ravel(),
                    np.zeros(12),
                )
                whole = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
                info = (header(n, "optical"), *SIZE, "plumb_bob", *matrices, 0, 0, whole)
                write(f"/{name}/camera_info", n, make("sensor_msgs/CameraInfo", *info))
            write("/depth/image_raw", n, image(n, millimetres(n), "16UC1"))
            body = POSES[n] @ np.linalg.inv(BODY_FROM_CAMERA)
            if poses == "tf":
                transform("/tf", n, "map", "base", body)
                continue
            place = make("geometry_msgs/Point", *body[:3, 3])
            placed = make(
                "geometry_msgs/Pose", place, make("geometry_msgs/Quaternion", *quaternion(body))
            )
            still = make("geometry_msgs/Twist", *[make("geometry_msgs/Vector3", 0, 0, 0)] * 2)
            parts = (
                make("geometry_msgs/PoseWithCovariance", placed, np.zeros(36)),
                make("geometry_msgs/TwistWithCovariance", still, np.zeros(36)),
            )
            write("/odom", n, make("nav_msgs/Odometry", header(n, "map"), "base", *parts))
    return f"bag:{path}"
