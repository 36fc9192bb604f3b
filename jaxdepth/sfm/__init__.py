"""Structure from motion: tracks, keyframes, self-calibration, flow labels and odometry."""
