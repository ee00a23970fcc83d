"""Default stages and parameters that several decomposers share."""

KERNEL_SLOTS = {
    "embedding": "delay",
    "kernel": "scaled-gaussian",
    "discretizer": "auto",
    "normalizer": "diffusion-maps",
    "eigensolver": "auto",
}
"""The default stages of the kernel methods."""
DEFAULT_MODE_COUNT = 10
"""The number of modes if `n_modes` is None and the data have that many."""
