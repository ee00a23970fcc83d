"""Integer arithmetic."""


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide two integers exactly, and round up.

    Parameters
    ----------
    numerator
        The integer to divide.
    denominator
        The positive divisor.

    Returns
    -------
    int
        The smallest integer that is at least `numerator / denominator`.
    """
    return -(-numerator // denominator)
