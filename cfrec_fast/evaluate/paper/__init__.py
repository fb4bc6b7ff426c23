"""The paper's experiments: Table 2, and Figures 2 and 3."""
