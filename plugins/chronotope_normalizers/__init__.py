"""The bundled normalizers."""

import chronotope as ct

_TARGETS = {
    "bistochastic": "bistochastic:Bistochastic",
    "diffusion-maps": "diffusion_maps:DiffusionMaps",
    "none": "unnormalised:Unnormalised",
    "two-step": "two_step:TwoStep",
}


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="normalizer", name=name, target=f"{__name__}.{target}") for name, target in _TARGETS.items()
    ]
