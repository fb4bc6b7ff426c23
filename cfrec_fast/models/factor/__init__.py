"""Models that give each user a vector of their own."""
