"""DMD and Koopman analysis."""
