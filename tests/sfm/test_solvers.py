"""The fits of a shift, a homography and a bundle recover motions that are known exactly."""

import numpy as np
from fake_video import pose, shot

from jaxdepth.sfm import bundle_adjustment as bundle
from jaxdepth.sfm.homography import apply_homography, fit_homography, overall_shift


def test_a_shift_is_found_as_columns_and_rows():
    grey = shot(0)[0].mean(axis=-1)
    assert overall_shift(grey[10:110, 20:170], grey[13:113, 12:162]).tolist() == [8, -3]


def test_a_homography_ignores_a_fifth_of_wrong_matches():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 400, (100, 2))
    x, y = start.T
    end = np.column_stack([1.05 * x + 0.02 * y + 7, 0.98 * y - 4]) / (1 + 1e-4 * x)[:, None]
    matches = end.copy()
    matches[:20] += rng.uniform(-60, 60, (20, 2))
    warp = fit_homography(start, matches)
    np.testing.assert_allclose(apply_homography(warp, start), end, atol=0.05)


def test_bundle_adjustment_recovers_poses_from_rays_and_a_prior_of_depth():
    rng = np.random.default_rng(0)
    rays = rng.uniform(-0.5, 0.5, (60, 2))
    depth = rng.uniform(3, 9, 60)
    points = np.column_stack([rays * depth[:, None], depth, np.ones(60)])
    true_poses = np.array([np.linalg.inv(pose(n)) @ pose(0) for n in range(3)])
    in_targets = points @ true_poses[1:].swapaxes(1, 2)
    target_rays = in_targets[..., :2] / in_targets[..., 2:3]
    target_rays[0, :10] = np.nan

    prior = -np.log(depth)
    host = bundle.Host(
        0, rays, prior, prior + rng.normal(0, 0.1, 60), np.array([1, 2]), target_rays
    )
    frames = bundle.Frames.starting_at(np.tile(np.eye(4), (3, 1, 1)))
    bundle.adjust(frames, [host], np.geomspace(0.3, 0.003, 12), prior_sigma=0.25)
    np.testing.assert_allclose(frames.camera_from_world, true_poses, atol=1e-3)
    np.testing.assert_allclose(host.log_inverse_depth, prior, atol=1e-3)
