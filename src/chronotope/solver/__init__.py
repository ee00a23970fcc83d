"""The solver for kernel eigenproblems: bandwidth selection, refinement, and extension to all points."""
