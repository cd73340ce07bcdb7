"""Decide from an element's declarations, and those that it inherits, if its text is legible."""

import functools
from typing import Any

from spamfilter.mail.html.declarations import (
    FONT_PIXELS,
    MAX_CACHED_CHARACTERS,
    Colour,
    parse_declarations,
)

_MIN_FONT_PIXELS = 3
_MAX_TINY_BOX_PIXELS = 2
_MAX_INVISIBLE_OPACITY = 0.05
# The minimum difference from the background, in any of red, green and blue.
_MIN_CONTRAST = 16
_OFF_PAGE_PIXELS = 900
# Further to the right or down than a reader would scroll.
_MAX_SCROLL_PIXELS = 4000
_OFF_PAGE_PROPERTIES = frozenset(
    ("clip-path", "margin-left", "margin-top", "opacity", "overflow", "position", "transform")
)


class DeclaredStyle:
    """The result of the cascade for one element, before inheritance. Hashed by identity."""

    def __init__(self, declarations: str, default_display: str) -> None:
        self.properties = properties = parse_declarations(declarations)
        get = properties.get
        display = get("display", default_display)
        if display == "inline" and (
            get("position") in ("absolute", "fixed") or get("float") in ("left", "right")
        ):
            display = "block"
        if display == "none" or (
            not _OFF_PAGE_PROPERTIES.isdisjoint(properties) and _is_off_page(properties, display)
        ):
            display = "none"
        self.display: str = display
        is_inline = display == "inline" or (
            default_display == "inline" and display.startswith("inline")
        )
        self.separator = "" if is_inline else "\n"
        self.separates_children = display.endswith(("flex", "grid"))
        self.overrides_bidi: bool = get("unicode-bidi", False)
        self.is_unusual = display == "none" or self.separates_children or self.overrides_bidi


_parse_cached_style = functools.lru_cache(maxsize=1 << 14)(DeclaredStyle)


def parse_style(declarations: str, default_display: str) -> DeclaredStyle:
    parse = _parse_cached_style if len(declarations) < MAX_CACHED_CHARACTERS else DeclaredStyle
    return parse(declarations, default_display)


class ComputedStyle:
    """The inherited properties. A colour is None if it is unknown. Hashed by identity."""

    def __init__(
        self,
        colour: Colour | None,
        background: Colour | None,
        font_pixels: float,
        is_visible: bool,
        is_indented_off_page: bool,
        is_right_to_left: bool,
    ) -> None:
        self.colour, self.background, self.font_pixels = colour, background, font_pixels
        self.is_visible, self.is_indented_off_page = is_visible, is_indented_off_page
        self.is_right_to_left = is_right_to_left
        # What a reader sees instead of illegible text, or None if text is legible.
        self.replacement: str | None = None
        if font_pixels < _MIN_FONT_PIXELS:
            self.replacement = ""
        elif not is_visible or is_indented_off_page or not _has_contrast(colour, background):
            self.replacement = " "


def _has_contrast(colour: Colour | None, background: Colour | None) -> bool:
    if colour is None:
        return True
    if background is None:
        return colour[3] > _MAX_INVISIBLE_OPACITY
    red, green, blue, opacity = colour
    difference = max(
        abs(red - background[0]), abs(green - background[1]), abs(blue - background[2])
    )
    return difference * opacity >= _MIN_CONTRAST


_intern_style = functools.lru_cache(maxsize=1 << 12)(ComputedStyle)
ROOT_STYLE = _intern_style((0, 0, 0, 1), (255, 255, 255, 1), FONT_PIXELS, True, False, False)


@functools.lru_cache(maxsize=1 << 12)
def inherit_style(parent: ComputedStyle, declared: DeclaredStyle) -> ComputedStyle:
    colour, background, font_pixels = parent.colour, parent.background, parent.font_pixels
    is_visible, is_indented_off_page = parent.is_visible, parent.is_indented_off_page
    get = declared.properties.get
    if declared_colour := get("-webkit-text-fill-color") or get("color"):
        colour = None if declared_colour == "unknown" else declared_colour
    if get("background-clip") or get("text-shadow"):
        colour = None  # The glyphs are filled with the background, or have an outline.
    if get("position") == "absolute":
        background = None  # The element may overlap anything.
    if get("background-image"):
        background = None
    elif declared_background := get("background-color"):
        background = _blend_colours(declared_background, background)
    if size := get("font-size"):
        font_pixels = size[0] + size[1] * font_pixels
    if (visibility := get("visibility", "inherit")) not in ("inherit", "unset"):
        is_visible = visibility not in ("hidden", "collapse")
    if (indent := get("text-indent")) is not None and declared.display != "inline":
        is_indented_off_page = indent <= -_OFF_PAGE_PIXELS
    direction = get("direction")
    is_right_to_left = direction == "rtl" or (direction != "ltr" and parent.is_right_to_left)
    return _intern_style(
        colour, background, font_pixels, is_visible, is_indented_off_page, is_right_to_left
    )


def _blend_colours(colour: Colour, background: Colour | None) -> Colour | None:
    opacity = colour[3]
    if opacity == 1:
        return colour
    if background is None:
        return None
    red, green, blue = (background[i] + (colour[i] - background[i]) * opacity for i in range(3))
    return red, green, blue, 1


def _is_off_page(properties: dict[str, Any], display: str) -> bool:
    get = properties.get
    if get("opacity", 1) <= _MAX_INVISIBLE_OPACITY or get("clip-path"):
        return True
    if get("position", "static") in ("relative", "absolute", "fixed"):
        left, top = get("left") or -(get("right") or 0), get("top") or 0
        offset = min(left, top, _MAX_SCROLL_PIXELS - max(left, top))
        if offset <= -_OFF_PAGE_PIXELS or (get("clip") and get("position") != "relative"):
            return True
    if display == "inline":
        return False
    margin = min(get("margin-left") or 0, get("margin-top") or 0)
    if get("transform") or margin <= -_OFF_PAGE_PIXELS:
        return True
    # Text overflows a small box by default, and a table cell grows to fit it.
    if get("overflow", "visible") not in ("hidden", "clip", "auto", "scroll") or "table" in display:
        return False
    is_flat = _is_tiny(properties, "height") and (get("padding-bottom") or 0) < FONT_PIXELS
    return is_flat or _is_tiny(properties, "width")


def _is_tiny(properties: dict[str, Any], dimension: str) -> bool:
    sizes = (properties.get(dimension), properties.get("max-" + dimension))
    return (properties.get("min-" + dimension) or 0) <= _MAX_TINY_BOX_PIXELS and any(
        size is not None and 0 <= size <= _MAX_TINY_BOX_PIXELS for size in sizes
    )
