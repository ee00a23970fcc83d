"""The bundled decomposers."""

import chronotope as ct

_TARGETS = {
    "coherent-sets": "coherent_sets:CoherentSets",
    "dmd": "dmd:Dmd",
    "mca": "mca:Mca",
    "mssa": "mssa:Mssa",
    "nlsa": "nlsa:Nlsa",
    "pod": "pod:Pod",
    "regimes": "regimes:Regimes",
    "spod": "spod:Spod",
    "vsa": "vsa:Vsa",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="decomposer", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
