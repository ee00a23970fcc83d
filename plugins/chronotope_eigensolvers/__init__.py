"""The bundled eigensolvers."""

import chronotope as ct

_TARGETS = {"arpack": "arpack:Arpack", "auto": "auto:Auto", "dense": "dense:Dense", "lobpcg": "lobpcg:Lobpcg"}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="eigensolver", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
