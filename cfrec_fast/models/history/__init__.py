"""Models that compute their scores from the history alone."""
