"""Parse the CSS declarations of the properties that can hide text."""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

lazy from tinycss2.color4 import parse_color  # type: ignore[import-untyped,unused-ignore]

# Red, green and blue from 0 to 255, and opacity from 0 to 1.
type Colour = tuple[float, float, float, float]
type Property = tuple[str, Any]

FONT_PIXELS = 16
VIEWPORT_PIXELS = 800
# Longer styles are not cached, as they could fill memory.
MAX_CACHED_CHARACTERS = 2000
COMMENT = r"(?s)/\*.*?(?:\*/|\Z)"

_DECLARATION = re.compile(r"""(?:[^;"'(]++|"[^"]*+"?|'[^']*+'?|\([^)]*+\)?)++""")
_LENGTH = re.compile(r"([-+]?(?:\d{1,12}+(?:\.\d++)?|\.\d++))([a-z%]*+)")
_WORD = r"(?:[^\s(]++|\([^)]*+\)?)++"
_PIXELS_PER_UNIT = {
    "": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "rem": FONT_PIXELS,
    "em": FONT_PIXELS, "ex": 8, "ch": 8, "vw": 8, "vh": 6, "%": VIEWPORT_PIXELS / 100,
}  # fmt: skip
_DISPLAY = r"none|contents|list-item|flow-root|inline|(inline-)?(block|flex|grid|table(-[a-z-]+)?)"
_SIZE_NAME = r"(x+-)?(small|large)|medium|initial"
_COMMON_COLOURS = {
    "white": (255, 255, 255, 1), "black": (0, 0, 0, 1), "transparent": (0, 0, 0, 0),
}  # fmt: skip
_INHERITING_KEYWORDS = ("inherit", "unset", "revert")
_EMPTY_CLIP = r"rect\((?:\s*+[01](?:px)?\s*+,?){4}\)|inset\((?:[5-9]\d|100)%\)|circle\(0\D*\)"
_HIDING_TRANSFORM = r"scale[xy]?\(0(?:\.0\d*)?[,)]|translate[xy]?\((?:[^,)]*,\s*)?-\d{4}"


def parse_declarations(style: str) -> dict[str, Any]:
    """Later declarations win over earlier ones, and `!important` ones over the rest."""
    style = style.lower()
    if "/*" in style:
        style = re.sub(COMMENT, " ", style)
    has_strings = "(" in style or "'" in style or '"' in style
    declarations = _DECLARATION.findall(style) if has_strings else style.split(";")
    parse = _parse_cached_declaration if len(style) < MAX_CACHED_CHARACTERS else _parse_declaration
    properties = dict(itertools.chain.from_iterable(map(parse, declarations)))
    if "!" in style:
        properties |= {name[1:]: value for name, value in properties.items() if name[0] == "!"}
    return properties


def _parse_declaration(text: str) -> list[Property]:
    """Return the properties that `text` sets, with "!" before the names of important ones."""
    name, _, value = text.partition(":")
    name = name.strip()
    if name not in _PARSERS:
        return []
    value, bang, important = value.partition("!")
    if bang and important.strip() != "important":
        return []
    try:
        return [(bang + key, parsed) for key, parsed in _PARSERS[name](name, value.strip()[:300])]
    except ValueError:
        return []


_parse_cached_declaration = functools.lru_cache(maxsize=1 << 14)(_parse_declaration)


def parse_pixels(value: str) -> float:
    length = _LENGTH.fullmatch(value)
    if not length or length[2] not in _PIXELS_PER_UNIT:
        raise ValueError(value)
    return float(length[1]) * _PIXELS_PER_UNIT[length[2]]


@functools.lru_cache(maxsize=1 << 10)
def _parse_colour(value: str) -> Colour:
    # The commonest forms are parsed here, as importing tinycss2 slows a new process.
    if value in _COMMON_COLOURS:
        return _COMMON_COLOURS[value]
    # Old pages leave out the "#".
    if digits := re.fullmatch(r"#?([\da-f]{6})|#([\da-f]{3})", value):
        red, green, blue = bytes.fromhex(digits[1] or "".join(2 * digit for digit in digits[2]))
        return red, green, blue, 1
    if match := re.fullmatch(r"rgb\((\d{1,3}), ?(\d{1,3}), ?(\d{1,3})\)", value):
        red, green, blue = (min(int(channel), 255) for channel in match.groups())
        return red, green, blue, 1
    try:
        colour = parse_color(value).to("srgb")
    except AttributeError, NotImplementedError, ArithmeticError:
        raise ValueError(value) from None
    red, green, blue = (255 * min(max(part or 0, 0), 1) for part in colour.coordinates)
    return red, green, blue, colour.alpha


def _parse_text_colour(name: str, value: str) -> list[Property]:
    if value in (*_INHERITING_KEYWORDS, "currentcolor"):
        return [(name, None)]
    # A colour that is not computed here, such as a variable, counts as legible.
    return [
        (name, "unknown" if _is_computed(value) or value == "initial" else _parse_colour(value))
    ]


def _is_computed(value: str) -> bool:
    return "(" in value and bool(
        re.search(r"(?:var|calc|min|max|clamp|lab|lch|color|mix|dark)\(", value)
    )


def _parse_background(name: str, value: str) -> list[Property]:
    # A colour that is not computed here is as unknown as that of an image.
    has_image = "url(" in value or "gradient(" in value or _is_computed(value)
    if name == "background-image" or has_image:
        return [("background-image", has_image)]
    colour = None
    words = re.findall(_WORD, value) if "(" in value else value.replace("none", "").split()
    for word in words[:1] + words[1:][-1:]:
        try:
            colour = _parse_colour(word)
        except ValueError:
            continue
    return [("background-color", colour), *[("background-image", False)] * (name == "background")]


def _parse_font_size(name: str, value: str) -> list[Property]:
    """The value is a pair: pixels, and a factor of the parent's font size."""
    if name == "font":
        # A bare number before the size is a weight.
        size = re.search(rf"(?:^|\s)(0|[\d.]++[a-z%]++|{_SIZE_NAME})(?=[\s/])", value)
        value = size[1] if size else value
    if value in (*_INHERITING_KEYWORDS, "smaller", "larger"):
        return [("font-size", (0, 1))]
    if re.fullmatch(_SIZE_NAME, value) or _is_computed(value):
        return [("font-size", (FONT_PIXELS, 0))]
    size_pixels = parse_pixels(value)
    if size_pixels < 0:
        raise ValueError(value)
    if value.endswith("%"):
        return [("font-size", (0, size_pixels / VIEWPORT_PIXELS))]
    is_relative = value.endswith(("em", "ex", "ch")) and not value.endswith("rem")
    return [("font-size", (0, size_pixels / FONT_PIXELS) if is_relative else (size_pixels, 0))]


def _parse_length(name: str, value: str) -> list[Property]:
    is_automatic = value in ("auto", "none", "initial", *_INHERITING_KEYWORDS) or _is_computed(
        value
    )
    # A percentage of an automatic height is no limit.
    is_automatic |= name.endswith("height") and value.endswith("%") and parse_pixels(value) > 0
    return [(name, None if is_automatic else parse_pixels(value))]


def _parse_sides(name: str, value: str) -> list[Property]:
    if name == "margin" and "-" not in value:
        return [("margin-top", None), ("margin-left", None)]
    top, *others = value.split() or [""]
    right, bottom = others[0] if others else top, others[1] if others[1:] else top
    left = others[2] if others[2:] else right
    sides = {"top": top, "bottom": bottom, "left": left}
    return [item for side, size in sides.items() for item in _parse_length(f"{name}-{side}", size)]


def _parse_opacity(name: str, value: str) -> list[Property]:
    return [(name, float(value[:-1]) / 100 if value.endswith("%") else float(value))]


def _create_keyword_parser(pattern: str, key: str = "") -> Callable[[str, str], list[Property]]:
    def parse(name: str, value: str) -> list[Property]:
        is_valid = re.fullmatch(f"{pattern}|initial|inherit|unset|revert", value)
        return [(key or name, value)] if is_valid else []

    return parse


def _create_flag_parser(pattern: str) -> Callable[[str, str], list[Property]]:
    return lambda name, value: [(name.removeprefix("-webkit-"), bool(re.search(pattern, value)))]


_PARSERS: dict[str, Callable[[str, str], list[Property]]] = {
    "color": _parse_text_colour,
    "-webkit-text-fill-color": _parse_text_colour,
    "text-shadow": _create_flag_parser("[1-9]"),
    "opacity": _parse_opacity,
    "display": _create_keyword_parser(_DISPLAY),
    "visibility": _create_keyword_parser("visible|hidden|collapse"),
    "position": _create_keyword_parser("static|relative|absolute|fixed|sticky"),
    "direction": _create_keyword_parser("ltr|rtl"),
    "unicode-bidi": _create_flag_parser("override"),
    "float": _create_keyword_parser("left|right|none"),
    "transform": _create_flag_parser(_HIDING_TRANSFORM),
    **dict.fromkeys(("clip", "clip-path"), _create_flag_parser(_EMPTY_CLIP)),
    **dict.fromkeys(("background-clip", "-webkit-background-clip"), _create_flag_parser("text")),
    **dict.fromkeys(("background", "background-color", "background-image"), _parse_background),
    **dict.fromkeys(("font", "font-size"), _parse_font_size),
    **dict.fromkeys(("margin", "padding"), _parse_sides),
    **dict.fromkeys(
        ("overflow", "overflow-x", "overflow-y"),
        _create_keyword_parser("visible|hidden|clip|auto|scroll", "overflow"),
    ),
    **dict.fromkeys(
        (
            "height", "max-height", "min-height", "width", "max-width", "min-width", "left", "top",
            "right", "margin-left", "margin-top", "padding-bottom", "text-indent",
        ),
        _parse_length,
    ),
}  # fmt: skip
