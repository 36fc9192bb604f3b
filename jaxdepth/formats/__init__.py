"""Files as arrays: images, depth, video, calibrations, poses and bags. No policy lives here."""
