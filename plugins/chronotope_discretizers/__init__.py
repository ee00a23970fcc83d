"""The bundled discretizers."""

import chronotope as ct

_TARGETS = {
    "auto": "auto:Auto",
    "exact": "exact:Exact",
    "landmarks": "landmarks:Landmarks",
    "pivoted": "pivoted:Pivoted",
    "sparse": "sparse:Sparse",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="discretizer", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
