"""The bundled sources of data."""

import chronotope as ct

_TARGETS = {
    "bickley-jet": "bickley_jet:BickleyJet",
    "double-gyre": "double_gyre:DoubleGyre",
    "file": "file:File",
    "finite-chain": "finite_chain:FiniteChain",
    "ginzburg-landau": "ginzburg_landau:GinzburgLandau",
    "kuramoto-sivashinsky": "kuramoto_sivashinsky:KuramotoSivashinsky",
    "lorenz63": "lorenz63:Lorenz63",
    "lorenz96": "lorenz96:Lorenz96",
    "ornstein-uhlenbeck": "ornstein_uhlenbeck:OrnsteinUhlenbeck",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [ct.Component(kind="source", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()]
