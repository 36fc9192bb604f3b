"""Scoring models: the data sets' protocols, users' metrics, corruptions and the report."""
