"""ACCENT, FIA and DB-FM: an influence for each interaction, and a search that sums them."""
