"""Files and frames as people have them: one library call gives the cells, and the rules here read them."""
