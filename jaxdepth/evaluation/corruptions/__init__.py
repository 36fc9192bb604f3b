"""The 18 corruptions of KITTI-C (Kong et al., RoboDepth, NeurIPS 2023), in NumPy.

Fifteen go back to Hendrycks and Dietterich (ICLR 2019). The `imagecorruptions` package has those,
but it draws from NumPy's global generator and needs libGL, so it is only the tests' reference.
"""
