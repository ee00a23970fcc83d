"""The bundled kernels."""

import chronotope as ct

_TARGETS = {
    "covariance": "covariance:Covariance",
    "gaussian": "gaussian:Gaussian",
    "scaled-gaussian": "scaled_gaussian:ScaledGaussian",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [ct.Component(kind="kernel", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()]
