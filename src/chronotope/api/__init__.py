"""The top-level functions: `decompose`, `advect`, `timescales` and `create`."""
