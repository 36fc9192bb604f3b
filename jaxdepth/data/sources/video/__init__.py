"""A user's own video as training triplets (docs/video.md)."""
