"""The plugin manifest. It has no expensive imports, because every listing of components imports it."""

import chronotope as ct


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [ct.Component(kind="kernel", name="cone", target="cone_kernel.cone:Cone")]
