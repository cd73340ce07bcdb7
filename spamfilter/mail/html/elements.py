"""The default styles of elements, and the styles that presentational attributes stand for."""

import functools
import re

type Attributes = dict[str, str | None]

_NOT_RENDERED = (
    "-comment audio datalist defs desc head iframe metadata noembed noframes rp script style "
    "template title video"
)
_BLOCKS = (
    "address article aside blockquote body br button caption center dd details dialog dir div dl "
    "dt fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr html legend li "
    "listing main marquee menu nav ol optgroup option p plaintext pre search section select "
    "summary text textarea ul xmp"
)
_TABLES = "table tbody td tfoot th thead tr"

# Any other element is inline.
DEFAULT_DISPLAYS = {
    **dict.fromkeys(_NOT_RENDERED.split(), "none"),
    **dict.fromkeys(_BLOCKS.split(), "block"),
    **dict.fromkeys(_TABLES.split(), "table"),
}

_BACKGROUND_TAGS = (*_TABLES.split(), "body")
_SVG_TAGS = ("g", "text", "tspan")
# For each attribute, the elements on which it applies (or all), and its declaration.
_ATTRIBUTE_STYLES: dict[str, tuple[tuple[str, ...], str]] = {
    "hidden": ((), "display:none;"),
    "dir": ((), "direction:{};"),
    "color": (("font",), "color:{};"),
    "size": (("font",), "font-size:medium;"),
    "text": (("body",), "color:{};"),
    "bgcolor": (_BACKGROUND_TAGS, "background-color:{};"),
    "background": (_BACKGROUND_TAGS, "background-image:url();"),
    **{
        name: (_SVG_TAGS, name + ":{};")
        for name in ("display", "font-size", "opacity", "visibility")
    },
}
PRESENTATIONAL_ATTRIBUTES = frozenset(_ATTRIBUTE_STYLES)


def convert_attributes(tag: str, attributes: Attributes) -> str:
    """Return the declarations that attributes such as `bgcolor` stand for."""
    style = ""
    for name in attributes:
        if name in _ATTRIBUTE_STYLES:
            style += _convert_attribute(tag, name, (attributes[name] or "")[:30])
    return style


@functools.lru_cache(maxsize=1 << 10)
def _convert_attribute(tag: str, name: str, value: str) -> str:
    tags, declaration = _ATTRIBUTE_STYLES[name]
    return declaration.format(re.sub(r"[^\w#.%-]", "", value)) if tag in tags or not tags else ""
