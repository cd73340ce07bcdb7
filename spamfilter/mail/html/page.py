"""Extract a page's visible text and its links.

One walk applies the cascade and stops at the word limit. Removing hidden elements and then calling
lexbor's `text()` is slower: most mail has white or zero-size text, which needs the cascade.
"""

import functools
import re
from collections.abc import Iterator

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from spamfilter.mail.html.computed_style import (
    ROOT_STYLE,
    ComputedStyle,
    DeclaredStyle,
    inherit_style,
    parse_style,
)
from spamfilter.mail.html.elements import (
    DEFAULT_DISPLAYS,
    PRESENTATIONAL_ATTRIBUTES,
    Attributes,
    convert_attributes,
)
from spamfilter.mail.html.sanitize import (
    RENAMED_PREFIX,
    limit_attributes,
    strip_markup,
    truncate_markup,
)
from spamfilter.mail.limits import LINE_CHARACTERS, MAX_HTML_TAGS, MAX_LINKS, TEXT_BYTES
from spamfilter.mail.message import remove_fillers
from spamfilter.mail.urls import Link, parse_link
lazy from spamfilter.mail.html.stylesheets import Stylesheets

# Multiplied by `max_tags`, these give a page's other limits.
_ELEMENTS_PER_TAG = 3
_STYLE_CHARACTERS_PER_TAG = 32
_CHARACTERS_PER_WORD = 7
# A campaign repeats a small page exactly. Larger ones have tracking codes for each recipient.
_MAX_CACHED_BYTES = 8 * 1024
_CONTROL_TAGS = ("button", "select", "textarea")
_LINK_TAGS = frozenset(("a", "area", "form", "img", "input"))
_SPECIAL_TAGS = frozenset(("bdo", "details", "dialog", "table", *_CONTROL_TAGS, *_LINK_TAGS))
# Results of `_describe_tag` by lexbor's id, which saves decoding each element's name.
_TAG_INFO: dict[int, tuple[str, str, bool]] = {}
# The id of a non-standard tag is an address, valid in one document.
_MAX_STANDARD_TAG_ID = 1000
_SCRIPT_URL = r"https?://[^\s\"'<>]{1,300}"
_TINY_SIZES = ("0", "1", "2", "0px", "1px", "2px")
_TINY_STYLE = r"(?i)(?:^|;)\s*+(?:max-)?(?:width|height)\s*+:\s*+[012](?:px)?\s*+(?:[;!]|$)"
_OVERRIDE_START, _OVERRIDE_END = "\N{RIGHT-TO-LEFT OVERRIDE}", "\N{POP DIRECTIONAL FORMATTING}"


class Page:
    """A page in UTF-8, read to at least `max_words` words.

    What follows its first `max_tags` tags is read with the markup stripped. Scripts do not run in
    mail, but they do in an attached file, so `is_file` adds their URLs.
    """

    def __init__(
        self, source: bytes, max_words: int, max_tags: int = MAX_HTML_TAGS, *, is_file: bool = False
    ) -> None:
        self.alt_texts: list[str] = []
        self.links: list[Link] = []
        self.has_hidden_text = False
        # A token for each limit that was exceeded.
        self.traits: list[str] = []
        source, overflow, tag_count = truncate_markup(source, max_tags)
        source, is_truncated = limit_attributes(source, tag_count, max_tags)
        if is_truncated:
            self.traits.append("limit:html-attributes")
        self._is_quirks_mode = source[:200].lstrip()[:9].lower() != b"<!doctype"
        self._style_characters_left = max_tags * _STYLE_CHARACTERS_PER_TAG
        self._declared_styles: dict[tuple[str, str], DeclaredStyle] = {}
        self._last_anchor_id, self._links_left = 0, MAX_LINKS
        self._seen_links: set[tuple[str, str]] = set()
        self._tree = tree = LexborHTMLParser(source, options=LexborDocumentOptions.WO_EVENTS)
        self._sheets = None
        if style_elements := tree.tags("style"):
            self._sheets = Stylesheets(
                style_elements,
                self._style_characters_left // 2,
                is_quirks_mode=self._is_quirks_mode,
            )

        pieces: list[str] = []
        if not self._walk_tree(pieces, max_words, max_tags * _ELEMENTS_PER_TAG):
            self._add_remaining_links()
        self.text = "".join(pieces)
        if _OVERRIDE_START in self.text:
            # A line end in the source is a space, which does not end an override.
            pattern = f"{_OVERRIDE_START}[^{_OVERRIDE_END}]*+{_OVERRIDE_END}?"
            self.text = re.sub(pattern, _join_override_lines, self.text)
        urls = [node.attrs.get("href") or "" for node in tree.tags("base")[:1]]
        if is_file:
            code = " ".join(script.text(deep=False) for script in tree.tags("script"))
            urls += re.findall(_SCRIPT_URL, code)
        if overflow:
            self.traits.append("limit:html-size")
            text, overflow_urls = strip_markup(overflow, TEXT_BYTES)
            self.text += "\n" + text
            urls += overflow_urls
        for url in urls[:MAX_LINKS]:
            self._add_link(url)
        if self._style_characters_left < 0 or (self._sheets and self._sheets.is_over_limit):
            self.traits.append("limit:css")
        # A cached page retains only its results.
        del self._tree, self._sheets, self._declared_styles, self._seen_links

    def _walk_tree(self, pieces: list[str], words_left: int, elements_left: int) -> bool:
        """Append the visible text to `pieces`, and return whether that is all of it."""
        append, sheets, declared_styles = pieces.append, self._sheets, self._declared_styles
        # Counting words is slow, so they are counted only when there may be enough.
        characters_left, counted_pieces = _CHARACTERS_PER_WORD * words_left, 0
        # For each open element: its remaining siblings, their parent's style, their selector state,
        # and the text that ends it.
        stack: list[tuple[Iterator[LexborNode], ComputedStyle, frozenset[int], str]] = []
        assert self._tree.root is not None
        siblings: Iterator[LexborNode] = iter([self._tree.root])
        parent_style = ROOT_STYLE
        state = child_state = frozenset[int]()
        while True:
            for node in siblings:
                tag, display, is_special = _TAG_INFO.get(node.tag_id) or _describe_tag(node)
                if display == "text":
                    text = node.text_content or ""
                    if parent_style.replacement is None:
                        append(text)
                        characters_left -= len(text)
                        if characters_left < 0:
                            words_left -= _count_long_words(pieces[counted_pieces:], words_left)
                            if words_left <= 0:
                                return False
                            characters_left = _CHARACTERS_PER_WORD * words_left
                            counted_pieces = len(pieces)
                    elif text.isspace():
                        append(" ")
                    else:
                        self.has_hidden_text = True
                        append(parent_style.replacement)
                    continue
                style, declarations = parent_style, ""
                if display != "none":
                    attributes = node.attributes
                    if sheets:
                        declarations, child_state, state = sheets.match_element(
                            state, tag, attributes
                        )
                    if attributes:
                        if not PRESENTATIONAL_ATTRIBUTES.isdisjoint(attributes):
                            declarations = convert_attributes(tag, attributes) + declarations
                        declarations += attributes.get("style") or ""
                    if is_special and tag != "img":
                        defaults = self._apply_defaults(node, tag, attributes, style)
                        declarations = defaults + declarations
                start = end = "" if display == "inline" else "\n"
                if declarations:
                    key = declarations, display
                    declared = declared_styles.get(key) or self._parse_style(key)
                    style = inherit_style(parent_style, declared)
                    start = end = declared.separator
                    if declared.is_unusual:
                        if (display := declared.display) == "none":
                            self.has_hidden_text = True
                        elif declared.overrides_bidi and style.is_right_to_left:
                            start, end = start + _OVERRIDE_START, _OVERRIDE_END + end
                        for child in node.iter() if declared.separates_children else ():
                            child.insert_before(" ")
                is_block = start == "\n" and display != "none"
                if not is_block:
                    # Inside a block, the iterator skips blank text. Only here does it matter.
                    if (previous := node.prev) is not None and previous.is_empty_text_node:
                        append(" ")
                    if display == "none":
                        continue
                if is_special and tag in _LINK_TAGS and style.is_visible:
                    start += self._read_link(node, tag, attributes)
                append(start)
                elements_left -= 1
                if elements_left < 0:
                    self.traits.append("limit:html-size")
                    append("\n" + self._tree.text()[:TEXT_BYTES])
                    return False
                if tag != "br" and tag != "img":
                    stack.append((siblings, parent_style, state, end))
                    siblings = node.iter(True, is_block)
                    parent_style, state = style, child_state
                    break
            else:
                if not stack:
                    return True
                siblings, parent_style, state, end = stack.pop()
                append(end)

    def _parse_style(self, key: tuple[str, str]) -> DeclaredStyle:
        declarations, default_display = key
        self._style_characters_left -= len(declarations)
        if self._style_characters_left < 0:
            return parse_style("", default_display)
        declared = self._declared_styles[key] = parse_style(declarations, default_display)
        return declared

    def _apply_defaults(
        self, node: LexborNode, tag: str, attributes: Attributes, parent_style: ComputedStyle
    ) -> str:
        """Return a browser's default declarations for `node`, and collapse a closed <details>."""
        if tag == "table":
            is_reset = self._is_quirks_mode and parent_style.font_pixels != ROOT_STYLE.font_pixels
            return "font-size:medium;" if is_reset else ""
        if tag == "a":
            return "color:#0000ee;" if "href" in attributes else ""
        if tag == "bdo":
            return "unicode-bidi:bidi-override;"
        if tag in _CONTROL_TAGS:
            return "font-size:medium;color:#000;background:#eee;"
        if tag not in ("details", "dialog") or "open" in attributes:
            return ""
        for child in node.iter(include_text=True):
            if child.tag != "summary":
                child.decompose(recursive=False)
        return "display:none;" if tag == "dialog" else ""

    def _read_link(self, node: LexborNode, tag: str, attributes: Attributes) -> str:
        """Record an element's target and alt text. Return the separator that it makes."""
        get = attributes.get
        if tag == "a":
            self._last_anchor_id = node.mem_id
            self._add_link(get("href") or get("xlink:href"), node)
            return ""
        self._add_link(get("src") or get("href") or get("action"))
        if tag not in ("img", "input") or get("type") == "hidden":
            return ""
        if get("width") in _TINY_SIZES or get("height") in _TINY_SIZES:
            return ""
        text = get("alt" if tag == "img" else "value")
        if text and not re.search(_TINY_STYLE, get("style") or ""):
            self.alt_texts.append(text)
        return " "

    def _add_remaining_links(self) -> None:
        anchors = self._tree.tags("a") or self._tree.tags(RENAMED_PREFIX + "a")
        ids = [0, *[anchor.mem_id for anchor in anchors]]
        start = ids.index(self._last_anchor_id) if self._last_anchor_id in ids else 0
        for anchor in anchors[start : start + MAX_LINKS]:
            self._add_link(anchor.attrs.get("href"), anchor)

    def _add_link(self, url: str | None, anchor: LexborNode | None = None) -> None:
        if not url or self._links_left <= 0 or not ("/" in url or "\\" in url):
            return
        self._links_left -= 1
        text = anchor.text().lstrip()[:LINE_CHARACTERS] if anchor else ""
        # Text without a dot names no host, and most repeated URLs have such a text.
        key = url, text if "." in text else ""
        if key not in self._seen_links:
            self._seen_links.add(key)
            link = parse_link(url.strip().replace("\n", "").replace("\t", ""), key[1])
            if link.host:
                self.links.append(link)


_parse_cached_page = functools.lru_cache(maxsize=256)(Page)


def parse_page(source: bytes, max_words: int, max_tags: int, *, is_file: bool) -> Page:
    parse = _parse_cached_page if len(source) <= _MAX_CACHED_BYTES else Page
    return parse(source, max_words, max_tags, is_file=is_file)


def _describe_tag(node: LexborNode) -> tuple[str, str, bool]:
    """Return the tag's name, its default display or else "text", and whether it is special."""
    display = "text" if node.is_text_node else DEFAULT_DISPLAYS.get(node.tag or "", "inline")
    tag = (node.tag or "").removeprefix(RENAMED_PREFIX)
    info = tag, display, tag in _SPECIAL_TAGS
    if node.tag_id < _MAX_STANDARD_TAG_ID:
        _TAG_INFO[node.tag_id] = info
    return info


def _count_long_words(pieces: list[str], limit: int) -> int:
    """Count up to about `limit` words. Single letters may be one word with spaces inserted."""
    words = remove_fillers("".join(pieces)).split(None, 2 * limit)
    # The last word may continue in the next piece.
    return len([word for word in words if len(word) > 1]) - 1


def _join_override_lines(match: re.Match[str]) -> str:
    """An override that is never closed is left to end with its line."""
    return match[0].replace("\n", " ") if match[0].endswith(_OVERRIDE_END) else match[0]
