"""Grid geometry: the coordinates, cell areas, quadrature weights and adjacency of a field's sites."""
