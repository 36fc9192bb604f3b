"""Cameras, motion and view synthesis, against SciPy, known answers and a ray tracer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

from jaxdepth import geometry
from jaxdepth.data.sources.scene import random_street, render
from jaxdepth.data.sources.synthetic import camera_for, drive
from jaxdepth.formats.images import resize_camera
from jaxdepth.geometry.alignment import align

CAMERA = jnp.array([[50.0, 0.3, 19.5], [0, 40, 9.0], [0, 0, 1]])
STILL = jnp.zeros(3)
# Compiling a whole function is much quicker than compiling each of its operations.
warp = jax.jit(geometry.warp)
rigid_transform = jax.jit(geometry.rigid_transform)
back_project = jax.jit(geometry.back_project)


def noise(*shape):
    return jnp.asarray(np.random.default_rng(shape).random(shape, np.float32))


@pytest.mark.parametrize("angle", [0, 1e-6, 0.0099, 0.0101, 1, 3.1])
def test_rotation_is_scipys(angle):
    vector = angle * np.array([2, -1, 2]) / 3
    actual = rigid_transform(jnp.array(vector), jnp.array([1.0, 2, 3]))
    np.testing.assert_allclose(actual[:3, :3], Rotation.from_rotvec(vector).as_matrix(), atol=1e-6)
    np.testing.assert_array_equal(actual[:, 3], [1, 2, 3, 1])
    np.testing.assert_allclose(geometry.invert_transform(actual) @ actual, np.eye(4), atol=1e-6)


def test_projection_undoes_back_projection():
    points = back_project(1 + noise(20, 40), CAMERA)
    pixels = np.stack(np.meshgrid(range(40), range(20)), -1)
    np.testing.assert_allclose(jax.jit(geometry.project)(points, CAMERA), pixels, atol=1e-4)
    np.testing.assert_allclose(points @ CAMERA[0] / points[..., 2], pixels[..., 0], atol=1e-4)


def test_a_sideways_step_shifts_a_wall_by_focal_length_times_step_over_depth():
    source = noise(20, 40, 3)
    motion = rigid_transform(STILL, jnp.array([0.6, 0, 0]))
    warped = warp(source, jnp.full((20, 40), 10.0), CAMERA, motion)
    np.testing.assert_allclose(warped[:, :-3], source[:, 3:], atol=1e-4)
    np.testing.assert_allclose(warped[:, -1], source[:, -1], atol=1e-4)  # the border repeats


def test_a_half_turn_about_the_view_axis_turns_the_image_over():
    source = noise(9, 13, 3)
    camera = jnp.array([[10.0, 0, 6], [0, 10, 4], [0, 0, 1]])
    motion = rigid_transform(jnp.array([0, 0, np.pi]), STILL)
    warped = warp(source, 1 + noise(9, 13), camera, motion)
    np.testing.assert_allclose(warped, source[::-1, ::-1], atol=1e-4)


def test_true_depth_and_motion_rebuild_a_ray_traced_view():
    rng = np.random.default_rng(1)
    size = (96, 288)
    scene = random_street(rng)
    poses = drive(rng)
    camera = camera_for(size)
    (source, _), (target, depth) = (render(scene, camera, pose, size) for pose in poses[:2])
    motion = jnp.array(np.linalg.inv(poses[0]) @ poses[1])

    def error(depth, motion):
        warped = warp(jnp.array(source), jnp.array(depth), jnp.array(camera), motion)
        return np.median(np.abs(warped - target / 255))

    assert error(depth, motion) < 0.01  # what interpolating the finest texture loses
    assert error(1.3 * depth, motion) > 2 * error(depth, motion)
    assert error(depth, geometry.invert_transform(motion)) > 5 * error(depth, motion)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_sampling_is_scipys_for_floats_and_for_packed_bytes(channels):
    image = (255 * noise(7, 9, channels)).astype(jnp.uint8)
    pixels = 14 * noise(5, 6, 2) - 3
    at = np.moveaxis(pixels[..., ::-1], -1, 0)
    planes = [
        map_coordinates(p / 255, at, order=1, mode="nearest") for p in image.transpose(2, 0, 1)
    ]
    for form in (image, image / 255):
        actual = jax.jit(geometry.sample_bilinear)(form, pixels)
        np.testing.assert_allclose(actual, np.stack(planes, -1), atol=1e-6)


def test_a_mirrored_camera_sees_mirrored_points():
    depth = 1 + noise(20, 40)
    mirrored = back_project(depth[:, ::-1], geometry.flip_camera(CAMERA, 40))
    expected = back_project(depth, CAMERA)[:, ::-1] * jnp.array([-1, 1, 1])
    np.testing.assert_allclose(mirrored, expected, atol=1e-6)


def test_resizing_keeps_the_rays_through_the_image_corners():
    small = resize_camera(np.array(CAMERA), (20, 40), (5, 16))
    for corner, moved in (((-0.5, -0.5), (-0.5, -0.5)), ((39.5, 19.5), (15.5, 4.5))):
        ray = np.linalg.solve(CAMERA, [*corner, 1])
        np.testing.assert_allclose(np.linalg.solve(small, [*moved, 1]), ray, atol=1e-6)


@jax.jit
def warp_gradients(depth, rotation, translation, image):
    def total(depth, rotation, translation):
        return warp(image, depth, CAMERA, rigid_transform(rotation, translation)).sum()

    return jax.grad(total, (0, 1, 2))(depth, rotation, translation)


@pytest.mark.parametrize("forward", [0.0, -1.0, -5.0])  # still, in the camera, and behind it
@pytest.mark.parametrize("flat", [True, False])
def test_gradients_are_finite(forward, flat):
    image = jnp.ones((20, 40, 3)) if flat else noise(20, 40, 3)
    translation = jnp.array([0, 0, forward])
    gradients = warp_gradients(jnp.ones((20, 40)), STILL, translation, image)
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_the_rotation_gradient_is_right_at_zero_motion():
    jacobian = jax.jit(jax.jacobian(lambda v: rigid_transform(v, STILL)[:3, :3]))(STILL)
    np.testing.assert_allclose(jacobian[..., 2], [[0, -1, 0], [1, 0, 0], [0, 0, 0]])


@pytest.mark.slow
def test_batches_agree_under_jit_vmap_and_pmap():
    motion = rigid_transform(0.1 * noise(2, 3), noise(2, 3))
    arguments = (noise(2, 20, 40, 3), 2 + noise(2, 20, 40), jnp.stack([CAMERA] * 2), motion)
    expected = [warp(*(a[n] for a in arguments)) for n in range(2)]
    for function in (warp, jax.vmap(warp)):
        np.testing.assert_allclose(function(*arguments), expected, atol=1e-4)
    mapped = jax.pmap(geometry.warp)(*(a[None] for a in arguments))
    np.testing.assert_allclose(mapped[0], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_alignment_finds_the_true_motion_of_a_ray_traced_drive(seed):
    rng = np.random.default_rng(seed)
    size = (48, 160)
    scene = random_street(rng)
    poses = drive(rng)
    camera = camera_for(size)
    images, depths = zip(*(render(scene, camera, pose, size) for pose in poses), strict=True)
    actual = jax.jit(align)(np.mean(images, -1) / 255, 1 / depths[1], camera)
    expected = np.linalg.inv(poses[::2]) @ poses[1]
    np.testing.assert_allclose(actual[:, :3, :3], expected[:, :3, :3], atol=0.002)
    np.testing.assert_allclose(actual[:, :3, 3], expected[:, :3, 3], atol=0.03)  # of about 0.5


@pytest.mark.slow
def test_alignment_of_flat_frames_finds_no_motion():
    actual = jax.jit(align)(jnp.ones((3, 48, 160)), jnp.ones((48, 160)), CAMERA)
    np.testing.assert_allclose(actual, [np.eye(4)] * 2, atol=1e-6)
