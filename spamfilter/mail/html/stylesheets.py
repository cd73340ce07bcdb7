"""Match the rules of a page's style sheets to its elements.

Selectors run as one finite automaton over the elements in document order, so none backtracks. The
supported tests are type, class, id, `[name]`, `[name=value]`, and `:not()` of one of these.
"""

import functools
import re
from typing import NamedTuple

from selectolax.lexbor import LexborNode

from spamfilter.mail.html.declarations import COMMENT, VIEWPORT_PIXELS, parse_pixels
from spamfilter.mail.html.elements import Attributes

# The start of an at-rule's block, a whole rule, or the end of a block or a statement.
_STATEMENT = re.compile(r"\s*+(?:(@[^{};]*+)\{|@[^{};]*+;|([^{}]*+)\{([^{}]*+)\}?|[^{}]*+(\}|\Z))")
_SIMPLE = r"""[.#]?[\w-]++|\*|\[[\w-]++(?:=(?:"[^"]*+"|'[^']*+'|[\w-]++))?\]"""
_SELECTOR_TOKEN = re.compile(rf"({_SIMPLE})|:not\(({_SIMPLE})\)|\s*+([>+~])\s*+|(\s++)|.")
# Most rules set only fonts, borders and spacing.
_RELEVANT_PROPERTY = re.compile(
    r"color|background|font-size|font\s*+:|display|visibility|opacity|overflow|position|float|clip"
    r"|transform|indent|shadow|direction|bidi|-[\d.]|(?<![\w-])(?:m..-)?(?:height|width|left|top|right)"
)
_MAX_SELECTOR_CHARACTERS = 200
_MAX_CACHED_CHARACTERS = 20_000
_MAX_RULE_CHARACTERS = 1500
_MAX_ELEMENT_RULES = 40

type Specificity = tuple[int, int, int]
# Indices of the compound selectors that an element may match, given those that others matched.
type State = frozenset[int]
# An element's declarations, and the states for its first child and for its next sibling.
type Transition = tuple[str, State, State]


class CompoundSelector(NamedTuple):
    # The combinator before it, or "" for the first of a selector.
    combinator: str
    # Simple selectors, in the form that `_list_features` returns.
    required: frozenset[str]
    excluded: frozenset[str]


class RuleIndex(NamedTuple):
    # The compound selectors of all rules, in source order.
    compounds: list[CompoundSelector]
    # The indices of each selector's first compound, by one feature that it requires.
    initial: dict[str, list[int]]
    # By the index of a selector's last compound. These sort from lowest to highest precedence.
    declarations: dict[int, tuple[Specificity, int, str]]
    attribute_names: set[str]


class Stylesheets:
    """The rules of `elements`. In quirks mode, classes and ids are case-insensitive."""

    def __init__(
        self, elements: list[LexborNode], max_characters: int, *, is_quirks_mode: bool
    ) -> None:
        css = "\n".join(
            element.text(deep=False)
            for element in elements
            if _matches_screen(element.attrs.get("media") or "")
        )
        self.is_over_limit = len(css) > max_characters
        if self.is_over_limit:
            css = " ".join(re.sub(COMMENT, " ", css).split())
        if len(css) > max_characters:
            # Padding may be on either side of the rules that matter.
            css = css[: max_characters // 2] + "}}" + css[len(css) - max_characters // 2 :]
        css = css.lower() if is_quirks_mode else css
        build = _build_cached_index if len(css) < _MAX_CACHED_CHARACTERS else _build_index
        self._index, self._is_quirks_mode = build(css), is_quirks_mode
        self._tests_left = 2 * max_characters
        self._transitions: dict[tuple[object, ...], Transition] = {}

    def match_element(self, state: State, tag: str, attributes: Attributes) -> Transition:
        """`state` comes from the element's previous sibling, or else from its parent."""
        key: tuple[object, ...] = state, tag
        if attributes:
            key = state, tag, attributes.get("class"), attributes.get("id")
            names = self._index.attribute_names
            if names and not names.isdisjoint(attributes):
                key += tuple([item for item in attributes.items() if item[0] in names])
        transition = self._transitions.get(key)
        if transition is None:
            transition = self._transitions[key] = self._compute_transition(state, tag, attributes)
        return transition

    def _compute_transition(self, state: State, tag: str, attributes: Attributes) -> Transition:
        if self._tests_left < 0:
            self.is_over_limit = True
            return "", frozenset(), frozenset()
        compounds, initial, declarations, _ = self._index
        features = self._list_features(tag, attributes)
        candidates = list(state)
        for feature in features & initial.keys():
            candidates += initial[feature]
        self._tests_left -= len(candidates) + len(features)
        rules, advanced = [], []
        for index in candidates:
            if compounds[index].required <= features and features.isdisjoint(
                compounds[index].excluded
            ):
                if index in declarations:
                    rules.append(declarations[index])
                else:
                    advanced.append(index + 1)
        style = "".join([rule[2] for rule in sorted(rules)[-_MAX_ELEMENT_RULES:]])
        if not (advanced or state):
            return style, state, state
        for_children = [index for index in state if compounds[index].combinator == " "]
        for_sibling = [index for index in state if compounds[index].combinator != "+"]
        for index in advanced:
            (for_children if compounds[index].combinator in " >" else for_sibling).append(index)
        return style, frozenset(for_children), frozenset(for_sibling)

    def _list_features(self, tag: str, attributes: Attributes) -> set[str]:
        """Return the simple selectors that an element matches."""
        features = ["*", tag]
        if classes := attributes.get("class"):
            features += ["." + name for name in classes.split()]
        if element_id := attributes.get("id"):
            features.append("#" + element_id)
        for name in attributes.keys() & self._index.attribute_names:
            features += f"[{name}]", f"[{name}={attributes[name] or ''}]"
        return set(map(str.lower, features) if self._is_quirks_mode else features)


def _build_index(css: str) -> RuleIndex:
    index = RuleIndex([], {}, {}, set())
    css = re.sub(COMMENT, " ", css).replace("<!--", " ").replace("-->", " ")
    # For each open at-rule, whether the rules inside it apply.
    applies = [True]
    for at_rule, selectors, style, end in _STATEMENT.findall(css):
        if at_rule:
            applies.append(applies[-1] and _is_block_applied(at_rule.lower()))
        elif end and len(applies) > 1:
            applies.pop()
        elif applies[-1] and _RELEVANT_PROPERTY.search(style.lower()):
            style = style[-_MAX_RULE_CHARACTERS:] + ";"
            for selector in selectors.split(","):
                if len(selector := selector.strip()) > _MAX_SELECTOR_CHARACTERS:
                    continue
                if parsed := _parse_selector(selector):
                    compounds, specificity, key, attribute_names = parsed
                    index.initial.setdefault(key, []).append(len(index.compounds))
                    index.compounds.extend(compounds)
                    last = len(index.compounds) - 1
                    index.declarations[last] = specificity, last, style
                    index.attribute_names.update(attribute_names)
    return index


_build_cached_index = functools.lru_cache(maxsize=512)(_build_index)


@functools.lru_cache(maxsize=1 << 12)
def _parse_selector(text: str) -> tuple[list[CompoundSelector], Specificity, str, list[str]] | None:
    """Return the compounds, specificity, index key and attribute names. None if unsupported."""
    text = text.replace(":link", "[href]").replace(":root", "html")
    groups: list[tuple[str, list[str], list[str]]] = [("", [], [])]
    features, attribute_names = [], []
    for simple, negated, combinator, space in _SELECTOR_TOKEN.findall(text):
        if combinator or space:
            groups.append((combinator or " ", [], []))
            continue
        if not (feature := simple or negated):
            return None
        if feature[0] == "[":
            name, equals, value = feature[1:-1].partition("=")
            attribute_names.append(name.lower())
            feature = f"[{name.lower()}{equals}{value.strip('\'"')}]"
        elif feature[0] not in ".#":
            feature = feature.lower()
        features.append(feature)
        (groups[-1][2] if negated else groups[-1][1]).append(feature)
    if not all(required or excluded for _, required, excluded in groups):
        return None
    kinds = [feature[0] for feature in features if feature != "*"]
    id_count, class_count = kinds.count("#"), kinds.count(".") + kinds.count("[")
    specificity = id_count, class_count, len(kinds) - id_count - class_count
    compounds = [CompoundSelector(c, frozenset(r), frozenset(e)) for c, r, e in groups]
    return compounds, specificity, (groups[0][1] or ["*"])[-1], attribute_names


def _is_block_applied(at_rule: str) -> bool:
    if at_rule.startswith("@media"):
        return _matches_screen(at_rule.removeprefix("@media"))
    return at_rule.startswith(("@supports", "@layer")) and "not" not in at_rule


def _matches_screen(queries: str) -> bool:
    """Return whether a media query list matches a desktop window with a light colour scheme."""
    return not queries.strip() or any(map(_matches_query, queries[:500].lower().split(",", 8)))


@functools.lru_cache(maxsize=256)
def _matches_query(query: str) -> bool:
    words = re.sub(r"\([^()]*+\)", " ", query).split()
    matches = set(words) <= {"all", "and", "not", "only", "screen"} and all(
        _matches_feature(*pair) for pair in re.findall(r"\(\s*([\w-]*)\s*:?\s*([^)]*)", query)
    )
    return matches != ("not" in words)


def _matches_feature(name: str, value: str) -> bool:
    if name in ("min-width", "min-device-width", "max-width", "max-device-width"):
        try:
            return (parse_pixels(value.strip()) <= VIEWPORT_PIXELS) == name.startswith("min")
        except ValueError:
            return False
    return (name, value.strip()) == ("prefers-color-scheme", "light")
