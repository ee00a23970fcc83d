"""The bundled roundings."""

import chronotope as ct

_TARGETS = {
    "grown": "grown:Grown",
    "kmeans": "kmeans:Kmeans",
    "refined": "refined:Refined",
    "seba": "seba:Seba",
    "sign": "sign:Sign",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="rounding", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
