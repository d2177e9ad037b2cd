"""How findings speak of the components of structured data."""

from collections.abc import Sequence

from miscast.model.contracts import Component
from miscast.model.stored import KeyPath, path_text
from miscast.rules.shared.wording import shape_text

MAX_NAMED = 3


def name_of(path: KeyPath) -> str:
    """`tokens` for a key, and the subscripts where there is none."""
    return f"`{path[-1]}`" if path and isinstance(path[-1], str) else f"component `{path_text(path)}`"


def listed(paths: Sequence[KeyPath]) -> str:
    names = [name_of(path) for path in paths]
    if len(names) > MAX_NAMED:
        names[MAX_NAMED - 1 :] = [f"{len(names) - MAX_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def sides(component: Component) -> tuple[str, str]:
    """What is declared and what is there, with the shapes only where they differ."""
    if component.shape_fits:
        return component.declared, component.actual
    declared, actual = map(shape_text, (component.declared_shape, component.actual_shape))
    return component.declared + declared, component.actual + actual
