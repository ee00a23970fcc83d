"""The directive `components`, which describes each bundled component of a kind under its registry name."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from chronotope.base.registry import PROJECT, get_registry

SECTION_TEMPLATE = """
.. _{kind}-{name}:

``"{name}"``
{underline}

.. autoclass:: {component.__module__}.{component.__name__}
   :no-index:
"""


class ComponentsDirective(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        (kind,) = self.arguments
        sections = [
            SECTION_TEMPLATE.format(kind=kind, name=name, underline="~" * (len(name) + 6), component=entry.load_class())
            for name, entry in sorted(get_registry().get_entries(kind).items())
            if entry.provider == PROJECT
        ]
        return self.parse_text_to_nodes("".join(sections), allow_section_headings=True)


def setup(app: Sphinx) -> None:
    app.add_directive("components", ComponentsDirective)
