"""The 18 corruptions of KITTI-C (Kong et al., RoboDepth, NeurIPS 2023), in NumPy.

Each is a function `(image, level, rng) -> image`. The image holds floats in [0, 1], and the level
is the severity minus one, from 0 to 4. The result may leave that range, and is clipped afterwards.

Fifteen go back to Hendrycks and Dietterich (ICLR 2019). The `imagecorruptions` package has those,
but it draws from NumPy's global generator and needs libGL, so it is only the tests' reference.
"""
