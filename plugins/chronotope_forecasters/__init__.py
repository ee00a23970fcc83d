"""The bundled forecasters."""

import chronotope as ct

_TARGETS = {
    "analog": "analog:Analog",
    "auto": "auto:Auto",
    "climatology": "naive:Climatology",
    "linear": "linear:Linear",
    "linear-inverse": "linear_inverse:LinearInverse",
    "local": "local:Local",
    "log-linear": "log_linear:LogLinear",
    "persistence": "naive:Persistence",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="forecaster", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
