"""The topics, messages and coordinate frames of ROS bags."""
