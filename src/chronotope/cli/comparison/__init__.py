"""The command `compare`, which fits and scores a grid of pipelines."""
