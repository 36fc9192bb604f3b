"""A user's own video, or folder of frames, as training examples. See docs/video.md."""
