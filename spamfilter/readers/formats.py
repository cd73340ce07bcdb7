"""Recognise a file by its content and name, and read the messages in it."""

import re
from collections.abc import Iterator

from spamfilter.errors import InputError
from spamfilter.mail.layout import looks_like_mail
from spamfilter.mail.limits import SCORED_BYTES
from spamfilter.mailboxes.compression import detect_compression
from spamfilter.mailboxes.mbox import boundaries
from spamfilter.readers import mbox
from spamfilter.readers.context import (
    NOT_MAIL,
    InputFile,
    ReadContext,
    UnlabelledError,
    build_failure,
)
from spamfilter.readers.items import Item, ReadResult, Skipped
from spamfilter.readers.streams import Stream
lazy from spamfilter.readers import corpora
lazy from spamfilter.readers.archives import unpack
lazy from spamfilter.readers.outlook import read_outlook_message
lazy from spamfilter.readers.texts import read_csv, read_json_lines, read_plain_lines

HEAD_BYTES = 16 * 1024

_MAGIC = re.compile(
    rb"(?P<zip>PK(?:\x03\x04|\x05\x06))|(?P<outlook>\xd0\xcf\x11\xe0)"
    rb"|(?:\xef\xbb\xbf)?(?P<emlx>\d{1,10}) *\r?\n"
)
# An object or a list of objects, perhaps in UTF-16.
_JSON = rb'(?:\xef\xbb\xbf|\xff\xfe)?[\s\0]*(?:\[[\s\0]*)?\{[\s\0]*"[^"\n]*"[ \0]*:'
_CONTROL_BYTE = rb"[\0-\x08\x0e-\x19]"
_LABELLED_ROW = rb'(?im)^\W{0,4}(?:ham|spam|[01])"?[\t;,|]|[\t;,|] ?"?(?:ham|spam)"?\r?$'
# Stores and formats that contain mail but are not read, and what to do instead.
PROTON = (
    "Proton's export mixes spam and trash with the rest, so it is not read: use Proton Mail "
    "Bridge and name its imap:// address, or sort the .eml files into folders"
)
_OLM = (
    "an Outlook for Mac archive (.olm) is not read: drag each folder from Outlook to the Finder, "
    "which saves it as mbox, or name the account as imaps://user@host"
)
_BY_START = {
    rb"[12] M1e C[0-9a-f]+\n": (
        "Dovecot's dbox format is not read: name the account as imaps://user@host, or copy it "
        "with `doveadm backup -u USER maildir:FOLDER`"
    ),
    rb"CRYPTED\x03\x07": "Dovecot has encrypted it: name the account as imaps://user@host",
}
_OTHER_ARCHIVE = (b"!BDN", b"7z\xbc\xaf", b"Rar!\x1a")
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PROTON_FILE = r"/[\w-]{86}==\.(?:eml|metadata\.json)$"
_START = re.compile(b"|".join(b"(%b)" % start for start in _BY_START))


def read(stream: Stream, file: InputFile) -> Iterator[ReadResult]:
    """Read all that is in a file. Only a missing label is raised; other errors are reported."""
    try:
        yield from _read(stream, file)
    except UnlabelledError:
        raise
    except (OSError, InputError) as error:
        yield build_failure(file.source, error)


def _read(stream: Stream, file: InputFile) -> Iterator[ReadResult]:
    head, suffix, context = stream.peek(HEAD_BYTES), file.suffix, file.context
    magic, compression = _MAGIC.match(head), detect_compression(head)
    kind = "tar" if head[257:263] in (b"ustar\0", b"ustar ") else magic and magic.lastgroup
    is_named, is_message = context.content_type == "path", context.content_type == "messages"
    if reason := _describe_unsupported_format(file.source, suffix, head, named=is_named):
        raise InputError(reason)
    if compression or kind == "tar" or (kind == "zip" and suffix in (".zip", "")):
        yield from unpack(stream, file, compression or str(kind), read)
    elif context.options.lines and (is_named or suffix == ".txt"):
        yield from _read_lines(stream, file)
    elif kind == "outlook" and suffix in (".msg", ""):
        yield build_item(read_outlook_message(stream), file)
    elif magic and kind == "emlx" and _is_emlx(file, head[magic.end() :]):
        stream.read(magic.end())
        yield _read_emlx(stream, int(magic["emlx"]), file)
    elif not head:
        if suffix in (".eml", ".txt") and is_named and not context.is_training:
            yield build_item(b"", file)
        elif suffix in (".eml", ".txt") or is_message:
            yield file.skip("empty")
    elif suffix == ".eml" or (is_message and not _is_binary(head)):
        yield build_item(stream.read_up_to(SCORED_BYTES), file)
    elif suffix in (".csv", ".tsv", ".tab"):
        yield from read_csv(stream, file)
    elif suffix in (".jsonl", ".ndjson") or (is_named and re.match(_JSON, head)):
        yield from read_json_lines(stream, file)
    elif mbox.needs_transcoding(head):
        yield from _read(mbox.transcode_stream(stream), file._replace(path=None))
    else:
        yield from _read_text(stream, file)


def _read_text(stream: Stream, file: InputFile) -> Iterator[ReadResult]:
    head, content_type = stream.peek(HEAD_BYTES), file.context.content_type
    if boundaries.is_mbox(head):
        yield from _read_mbox(stream, file)
    elif looks_like_mail(head):
        if file.suffix in (".mbox", ".mbx"):
            yield from _read_mbox(mbox.prepend_envelope(stream), file._replace(path=None))
        else:
            yield build_item(stream.read_up_to(SCORED_BYTES), file)
    elif file.suffix in (".mbox", ".mbx"):
        if head.strip():
            raise InputError("not an mbox: it does not start with a From line")
    elif _is_binary(head) or (file.name == "index" and corpora.is_index("index", head, None)):
        yield file.skip(NOT_MAIL)
    elif _has_labelled_rows(head):
        yield from read_csv(stream, file)
    elif content_type == "path" or (content_type == "files" and file.suffix == ".txt"):
        is_unlabelled = content_type == "files" and file.context.labelled and not file.context.kind
        if is_unlabelled and not corpora.parse_filename_label(file.name):
            yield file.skip(NOT_MAIL)
        else:
            yield build_item(stream.read_up_to(SCORED_BYTES), file)
    else:
        yield file.skip(NOT_MAIL)


def build_item(raw: bytes, file: InputFile) -> Item | Skipped:
    """Label or skip a file that is one message."""
    context = file.context
    if file.name.endswith(".txt") and context.is_training and context.kind in ("", "unclear"):
        context = context._replace(kind=corpora.parse_filename_label(file.name) or context.kind)
    if context.content_type == "messages" and boundaries.is_deleted(raw):
        return file.skip("deleted")
    item = Item(file.source, 1, raw, context.label, context.folder)
    return _check_trainable(file, context) or item


def _read_mbox(stream: Stream, file: InputFile) -> Iterator[ReadResult]:
    context = _get_inner_context(file)
    if file.context.is_training and mbox.is_takeout(stream.peek(HEAD_BYTES), context):
        yield from mbox.MboxFile(file.source, file.context, True).read(stream, file.path)
    elif skipped := _check_trainable(file, context):
        yield skipped
    else:
        yield from mbox.MboxFile(file.source, context, False).read(stream, file.path)


def _get_inner_context(file: InputFile) -> ReadContext:
    """A file of many messages is a folder, whose name may label them."""
    outer = file.context
    if outer.content_type == "path":
        return outer.with_folder_tree(file.name, ()) if outer.labelled else outer
    # Apple keeps a folder's mail in a file called mbox. One that was saved into Junk is junk.
    is_saved_junk = file.suffix == ".mbox" and outer.kind == "spam"
    inner = outer.with_folder_name(file.name, file.source)
    return outer if file.name == "mbox" or (is_saved_junk and inner.kind == "unclear") else inner


def _check_trainable(file: InputFile, context: ReadContext) -> Skipped | None:
    if reason := context.excluded or context.exclusion_reason:
        return file.skip(reason)
    if context.labelled and context.label is None:
        raise UnlabelledError(file.source if context.content_type == "path" else context.folder)
    return None


def _read_lines(stream: Stream, file: InputFile) -> Iterator[Item | Skipped]:
    context = _get_inner_context(file)
    if skipped := _check_trainable(file, context):
        yield skipped
    else:
        yield from read_plain_lines(stream, file._replace(context=context))


def _is_emlx(file: InputFile, rest: bytes) -> bool:
    return file.suffix == ".emlx" or (file.suffix == "" and looks_like_mail(rest))


def _read_emlx(stream: Stream, size: int, file: InputFile) -> Item | Skipped:
    """A byte count, the message, and a property list, in whose flags 2 means deleted."""
    data = stream.read_up_to(SCORED_BYTES)
    # The list is a surer end than the count, which is wrong once line ends have been converted.
    end = data.rfind(b"<?xml") if data.rstrip().endswith(b"</plist>") else -1
    end = size if end < 0 else end
    flags = re.search(rb"<key>flags</key>\s*<integer>(\d{1,20})<", data[end:])
    return file.skip("deleted") if flags and int(flags[1]) & 2 else build_item(data[:end], file)


def _is_binary(head: bytes) -> bool:
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return False
    looks_binary = head.startswith(b"%PDF") or len(re.findall(_CONTROL_BYTE, head[:1024])) > 2
    return looks_binary and not looks_like_mail(head)


def _has_labelled_rows(head: bytes) -> bool:
    rows = [line for line in head.splitlines()[:20] if line.strip()]
    labelled = sum(bool(re.search(_LABELLED_ROW, row)) for row in rows)
    return labelled >= 2 and 2 * labelled > len(rows)


def _describe_unsupported_format(source: str, suffix: str, head: bytes, *, named: bool) -> str:
    """Return why a file is rejected, or "". `named` says that the user named this very file."""
    if start := _START.match(head):
        return list(_BY_START.values())[(start.lastindex or 1) - 1]
    if suffix == ".olm" or "/com.microsoft.__Messages/" in source:
        return _OLM
    if not named and "==." in source and re.search(_PROTON_FILE, source):
        return PROTON
    if head.startswith(_OTHER_ARCHIVE) and (named or suffix in (".pst", ".ost")):
        return "this format is not supported: export as mbox, or pack as zip or tar"
    if named and suffix in (".xlsx", ".xls", ".ods") and head.startswith(_WORKBOOK):
        return "a workbook is not read: save its sheet as CSV"
    return ""


def is_proton_export(files: list[str]) -> bool:
    """In Proton's export, each message has its labels in a file beside it."""
    described = {name[:-14] for name in files if name.endswith(".metadata.json")}
    return bool(described) and any(name[:-4] in described for name in files if name[-4:] == ".eml")
