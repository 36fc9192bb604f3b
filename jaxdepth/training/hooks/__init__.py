"""What happens around each update: logging, validation, checkpoints and measurements."""
