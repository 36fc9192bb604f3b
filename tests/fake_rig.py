"""One rendered recording, written in the layouts that real rigs use."""

import io

import numpy as np
from fake_video import CAMERA, SIZE, pose, shot
from PIL import Image
from scipy.spatial.transform import Rotation

COUNT = 8
POSES = np.array([pose(n) for n in range(COUNT)])
# A robot's axes are forward, left and up.
BODY_FROM_CAMERA = np.array([[0, 0, 1, 0.2], [-1, 0, 0, 0.1], [0, -1, 0, 0.3], [0, 0, 0, 1]])


def millimetres(n):
    return np.round(1000 * shot(n)[1]).astype(np.uint16)


def quaternion(matrix):
    return Rotation.from_matrix(matrix[:3, :3]).as_quat()


def ros_yaml(file, model="plumb_bob", distortion=(0, 0, 0, 0, 0)):
    """Write the camera as ROS's calibration tool does."""
    file.write_text(
        f"image_width: {SIZE[1]}\nimage_height: {SIZE[0]}\ndistortion_model: {model}\n"
        f"camera_matrix: {{rows: 3, cols: 3, data: {CAMERA.ravel().tolist()}}}\n"
        f"distortion_coefficients: {{data: {list(distortion)}}}\n"
    )
    return file


def seven_scenes(root):
    """Write the recording in the layout of 7-Scenes, and return its spec."""
    root.mkdir(parents=True)
    for n in range(COUNT):
        Image.fromarray(shot(n)[0]).save(root / f"frame-{n:06d}.color.png")
        Image.fromarray(millimetres(n)).save(root / f"frame-{n:06d}.depth.png")
        np.savetxt(root / f"frame-{n:06d}.pose.txt", POSES[n])
    np.savetxt(root / "camera-intrinsics.txt", CAMERA)
    return f"rgbd:{root}"


def scannet(root):
    """Write the recording in the layout of ScanNet, and return its spec."""
    for name in ("color", "depth", "pose", "intrinsic"):
        (root / name).mkdir(parents=True)
    for n in range(COUNT):  # named from 7, so that 10 must follow 9
        Image.fromarray(shot(n)[0]).save(root / f"color/{n + 7}.png")
        Image.fromarray(millimetres(n)).save(root / f"depth/{n + 7}.png")
        np.savetxt(root / f"pose/{n + 7}.txt", POSES[n])
    matrix = np.eye(4)
    matrix[:3, :3] = CAMERA
    np.savetxt(root / "intrinsic/intrinsic_color.txt", matrix)
    return f"rgbd:{root}"


def bag(path, poses="odometry", cameras=("front",), compressed=False):
    """Write the recording as a bag, and return its spec. A name that ends in .bag means ROS 1."""
    from rosbags import rosbag1, rosbag2

    is_ros_1 = path.suffix == ".bag"
    with rosbag1.Writer(path) if is_ros_1 else rosbag2.Writer(path, version=9) as writer:
        robot = _Robot(writer, is_ros_1)
        robot.send_transform("/tf_static", 0, "base", "optical", BODY_FROM_CAMERA)
        for n in range(COUNT):
            for name in cameras:
                if compressed:
                    robot.send_png(f"/{name}/image_raw/compressed", n, shot(n)[0])
                else:
                    robot.send_image(f"/{name}/image_raw", n, shot(n)[0][..., ::-1], "bgr8")
                robot.send_camera(f"/{name}/camera_info", n)
            robot.send_image("/depth/image_raw", n, millimetres(n), "16UC1")
            world_from_body = POSES[n] @ np.linalg.inv(BODY_FROM_CAMERA)
            if poses == "tf":
                robot.send_transform("/tf", n, "map", "base", world_from_body)
            else:
                robot.send_odometry("/odom", n, world_from_body)
    return f"bag:{path}"


class _Robot:
    """Writes ROS messages into a bag, for frames that are 0.1 s apart."""

    def __init__(self, writer, is_ros_1):
        from rosbags import typesys

        self._writer = writer
        self._is_ros_1 = is_ros_1
        self._connections = {}
        stores = typesys.Stores
        self._store = typesys.get_typestore(stores.ROS1_NOETIC if is_ros_1 else stores.LATEST)
        if is_ros_1:
            definition = "geometry_msgs/TransformStamped[] transforms"
            self._store.register(typesys.get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))

    def send_image(self, topic, n, pixels, encoding):
        data = np.frombuffer(pixels.tobytes(), np.uint8)
        fields = (self._header(n, "optical"), *SIZE, encoding, 0, data.size // SIZE[0], data)
        self._send(topic, n, "sensor_msgs/Image", *fields)

    def send_png(self, topic, n, pixels):
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, "PNG")
        data = np.frombuffer(content.getvalue(), np.uint8)
        self._send(topic, n, "sensor_msgs/CompressedImage", self._header(n, "optical"), "png", data)

    def send_camera(self, topic, n):
        matrices = (np.zeros(5), CAMERA.ravel().astype(float), np.eye(3).ravel(), np.zeros(12))
        whole_image = self._make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        fields = (self._header(n, "optical"), *SIZE, "plumb_bob", *matrices, 0, 0, whole_image)
        self._send(topic, n, "sensor_msgs/CameraInfo", *fields)

    def send_transform(self, topic, n, parent, child, matrix):
        translation = self._make("geometry_msgs/Vector3", *matrix[:3, 3])
        rotation = self._make("geometry_msgs/Quaternion", *quaternion(matrix))
        transform = self._make("geometry_msgs/Transform", translation, rotation)
        header = self._header(n, parent)
        stamped = self._make("geometry_msgs/TransformStamped", header, child, transform)
        self._send(topic, n, "tf2_msgs/TFMessage", [stamped])

    def send_odometry(self, topic, n, matrix):
        position = self._make("geometry_msgs/Point", *matrix[:3, 3])
        rotation = self._make("geometry_msgs/Quaternion", *quaternion(matrix))
        body_pose = self._make("geometry_msgs/Pose", position, rotation)
        zero = self._make("geometry_msgs/Vector3", 0, 0, 0)
        twist = self._make("geometry_msgs/Twist", zero, zero)
        estimates = (
            self._make("geometry_msgs/PoseWithCovariance", body_pose, np.zeros(36)),
            self._make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
        )
        self._send(topic, n, "nav_msgs/Odometry", self._header(n, "map"), "base", *estimates)

    def _make(self, kind, *fields):
        return self._store.types[kind.replace("/", "/msg/")](*fields)

    def _header(self, n, frame):
        stamp = self._make("builtin_interfaces/Time", 1000, n * 10**8)
        sequence_number = [n] if self._is_ros_1 else []
        return self._make("std_msgs/Header", *sequence_number, stamp, frame)

    def _send(self, topic, n, kind, *fields):
        """Write a message. The bag's own clock is another than that of the headers."""
        message = self._make(kind, *fields)
        kind = message.__msgtype__
        if topic not in self._connections:
            connection = self._writer.add_connection(topic, kind, typestore=self._store)
            self._connections[topic] = connection
        serialise = self._store.serialize_ros1 if self._is_ros_1 else self._store.serialize_cdr
        nanoseconds = 2000 * 10**9 + n * 10**8
        self._writer.write(self._connections[topic], nanoseconds, serialise(message, kind))
