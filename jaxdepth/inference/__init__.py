"""The model object, and the files that go in and out of it."""
