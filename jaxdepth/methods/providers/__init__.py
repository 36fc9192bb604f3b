"""What several terms share, such as the camera's motion. A term asks for each in its `needs`."""
