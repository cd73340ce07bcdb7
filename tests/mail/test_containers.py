import base64
import io
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import compressed_rtf
import pytest
from asn1crypto import cms

from spamfilter.mail.parse import parse_message
from spamfilter.mail.urls import Link
from tests.mail.helpers import (
    DECOY,
    HEAD,
    PAGE,
    PLAIN_DECOY,
    build_multipart,
    build_part,
    read_words,
)


def build_signed(entity):
    content = {"content_type": "data", "content": entity}
    data = {"version": "v1", "digest_algorithms": [], "encap_content_info": content}
    info = {"content_type": "signed_data", "content": {**data, "signer_infos": []}}
    return cms.ContentInfo(info).dump()


def build_tnef(attribute, data):
    size = struct.pack("<BII", 1, attribute, len(data))
    return struct.pack("<IH", 0x223E9F78, 1) + size + data + b"\0\0"


def build_tnef_property(tag, value):
    padded = value + bytes(-len(value) % 4)
    return build_tnef(0x00069003, struct.pack("<IIII", 1, tag, 1, len(value)) + padded)


def build_pdf(stream=b"BT /F 9 Tf (walrus) Tj ET"):
    packed = zlib.compress(stream)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/Contents 4 0 R"
        b"/Annots[<</Subtype/Link/A<</S/URI/URI(https://ferry.test/)>>>>]"
        b"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        b"<</Filter/FlateDecode/Length %d>>stream\n%b\nendstream" % (len(packed), packed),
    ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer\n<</Root 1 0 R>>\nstartxref\n0\n%%EOF\n"


def build_office_file(main_name, main_type, files):
    schemas = "http://schemas.openxmlformats.org"
    files = {
        "[Content_Types].xml": f'<Types xmlns="{schemas}/package/2006/content-types">'
        f'<Override PartName="/{main_name}" ContentType="{OFFICE}.{main_type}.main+xml"/></Types>',
        "_rels/.rels": build_relationship("officeDocument", main_name),
        **files,
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_relationship(kind, target, mode="Internal"):
    return (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="r1" Type="{RELATIONSHIPS}/{kind}" Target="{target}" '
        f'TargetMode="{mode}"/></Relationships>'
    )


def build_docx(
    paragraphs="<w:p><w:hyperlink r:id='r1'><w:r><w:t>walrus</w:t></w:r></w:hyperlink></w:p>",
):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    files = {
        "word/document.xml": f'<w:document xmlns:w="{namespace}" xmlns:r="{RELATIONSHIPS}">'
        f"<w:body>{paragraphs}</w:body></w:document>",
        "word/_rels/document.xml.rels": build_relationship(
            "hyperlink", "https://ferry.test/", "External"
        ),
    }
    return build_office_file("word/document.xml", "wordprocessingml.document", files)


def build_xlsx(row_count=0):
    namespace = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    rows = (
        "<row><c t='inlineStr'><is><t>walrus</t></is></c></row>"
        + "<row><c><v>1</v></c></row>" * row_count
    )
    files = {
        "xl/workbook.xml": f'<workbook {namespace} xmlns:r="{RELATIONSHIPS}"><sheets>'
        '<sheet name="-" sheetId="1" r:id="r1"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": build_relationship("worksheet", "sheet.xml"),
        "xl/sheet.xml": f"<worksheet {namespace}><sheetData>{rows}</sheetData></worksheet>",
    }
    return build_office_file("xl/workbook.xml", "spreadsheetml.sheet", files)


OFFICE = "application/vnd.openxmlformats-officedocument"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
EVENT = b"BEGIN:VEVENT\r\nUID:heron\r\nDESCRIPTION;LANGUAGE=en:\\nwal\r\n rus\r\nEND:VEVENT\r\n"
RTF = compressed_rtf.compress(rb"{\rtf1\ansi{\fonttbl{\f0 Heron;}}walrus}")
CONTAINERS = {
    "signed": build_part(
        "application/pkcs7-mime", build_signed(build_multipart("alternative", PLAIN_DECOY, PAGE))
    ),
    "signed twice": build_part(
        "application/x-pkcs7-mime",
        build_signed(build_part("application/pkcs7-mime", build_signed(PAGE))),
    ),
    "signed by name": build_part(
        "application/octet-stream; name=smime.p7m", build_signed(b"\r\nwalrus")
    ),
    "tnef text": build_part("application/ms-tnef", build_tnef(0x0002800C, b"walrus\0")),
    "tnef html": build_part(
        "application/vnd.ms-tnef", build_tnef_property(0x10130102, b"<p>walrus")
    ),
    "tnef rtf": build_part(
        "application/octet-stream; name=WINMAIL.DAT", build_tnef_property(0x10090102, RTF)
    ),
    "pdf": build_part("application/pdf", build_pdf()),
    "pdf by name": build_part("application/octet-stream; name=A.PDF", build_pdf()),
    "docx": build_part(f"{OFFICE}.wordprocessingml.document", build_docx()),
    "xlsx": build_part(f"{OFFICE}.spreadsheetml.sheet", build_xlsx()),
    "xlsx by name": build_part("application/octet-stream; name=A.XLSM", build_xlsx()),
    "svg": build_part("image/svg+xml", b"<?xml?><svg><text><![CDATA[walrus]]></text></svg>"),
    "svg with a prefix": build_part(
        "text/plain; name=a.svg", b"<s:svg><s:text>walrus</s:text></s:svg>"
    ),
    "global": build_part("message/global", "From: j\xf6rg@example.org\n".encode() + PAGE),
    "calendar": build_part("text/calendar", EVENT),
    "calendar file": build_part("application/octet-stream; name=a.ics", EVENT),
    "flowed": build_part('text/plain; Format="Flowed"; DelSp=Yes', b"> wal \r\n> rus\r\n"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_text_in_containers(name):
    assert read_words(CONTAINERS[name]) == ["walrus"]
    assert read_words(
        build_multipart("mixed", build_part("text/plain", b"Here"), CONTAINERS[name])
    ) == [
        "here",
        "walrus",
    ]


@pytest.mark.parametrize("name", CONTAINERS)
def test_corrupt_containers_are_skipped_silently(name, capfd):
    head, _, encoded = CONTAINERS[name].partition(b"\n\n")
    data = base64.b64decode(encoded)
    for end in range(0, len(data), len(data) // 8 + 1):
        for broken in (data[:end], data[:end] + b"\xff" + data[end + 1 :]):
            entity = head + b"\n\n" + base64.encodebytes(broken)
            assert read_words(build_multipart("mixed", PAGE, entity))[0] == "walrus"
    assert capfd.readouterr() == ("", "")


def test_a_pdf_is_read_only_after_a_short_body():
    assert parse_message(HEAD + CONTAINERS["pdf"]).body_prefix.markup_links == [Link("ferry.test")]
    full = build_multipart("mixed", build_part("text/plain", DECOY[:300]), CONTAINERS["pdf"])
    assert "walrus" not in read_words(full)


@pytest.mark.parametrize(
    "endless",
    [
        build_part("application/ms-tnef", build_tnef(0x00069003, b"\xff" * 4)),
        build_part("application/pdf", build_pdf(b"BT /F 9 Tf " + b"(a) Tj " * 400_000)),
        build_part("application/pdf", build_pdf(b"q " * 50_000_000)),
    ],
    ids=["tnef", "pdf", "pdf bomb"],
)
def test_container_times_out_in_any_thread(endless):
    entity = build_multipart("mixed", PAGE, endless)
    with ThreadPoolExecutor(1) as pool:
        assert read_words(entity) == pool.submit(read_words, entity).result() == ["walrus"]


def test_docx_gives_its_links_and_is_read_only_after_a_short_body():
    links = parse_message(HEAD + CONTAINERS["docx"]).body_prefix.markup_links
    assert links == [Link("ferry.test")]
    assert "walrus" not in read_words(
        build_multipart("mixed", build_part("text/plain", DECOY[:300]), CONTAINERS["docx"])
    )


def test_start_of_a_large_spreadsheet_is_read():
    assert read_words(build_part("application/zip; name=a.xlsx", build_xlsx(20_000)))[0] == "walrus"


def test_corrupt_document_adds_a_token_and_does_not_shield_the_next():
    entity = build_multipart(
        "mixed", build_part("application/zip; name=a.docx", b"PK"), CONTAINERS["pdf"]
    )
    assert "mime:unreadable-attachment" in parse_message(HEAD + entity).body_prefix.traits
    assert read_words(entity) == ["walrus"]
