"""Running a trained model: the `Model` object, prediction on files, and export."""
