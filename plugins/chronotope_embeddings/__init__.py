"""The bundled embeddings."""

import chronotope as ct

_TARGETS = {"delay": "delay:Delay", "patch": "patch:Patch"}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="embedding", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
