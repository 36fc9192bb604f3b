"""Jobs that train runs and then score them: searches, comparisons and the demo."""
