"""The plugin manifest."""

import chronotope as ct


@ct.hookimpl
def chronotope_components() -> list[ct.Component]:
    return [
        ct.Component(kind="reader", name="probe", target="probe_spectrum.components:Probe"),
        ct.Component(kind="decomposer", name="periodogram", target="probe_spectrum.components:Periodogram"),
    ]
