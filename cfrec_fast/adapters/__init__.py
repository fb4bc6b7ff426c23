"""Models that were trained elsewhere: one file for each library."""
