"""The covariance kernel: equation 17 of the VSA paper."""

from typing import ClassVar, final

import attrs

import chronotope as ct


@final
@attrs.frozen(kw_only=True)
class Covariance(ct.Kernel):
    """The linear kernel: the mean over a window of the product of two points' values, less their sites' means.

    It takes negative values, so it needs `normalizer="none"`. It is equation 17 of the VSA paper.
    """

    nonnegative: ClassVar[bool] = False
    centred: ClassVar[bool] = True

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        # Distances have faster implementations than inner products, so use 2 x·y = |x|² + |y|² − d².
        tile = ct.squared_distances(rows, columns)
        tile -= rows.squares[:, None]
        tile -= columns.squares
        tile *= -0.5
        return tile
