"""Random changes to the examples, made on the device inside the train step."""
