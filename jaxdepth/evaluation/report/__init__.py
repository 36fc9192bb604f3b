"""The HTML report, which compares runs on one page."""
