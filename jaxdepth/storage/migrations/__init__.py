"""Bringing what earlier releases stored to the current format."""
