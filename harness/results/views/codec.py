"""How the results of encoding and decoding are shown."""

from harness.errors import listed
from harness.results.documents import CodecFigures, DecodeDocument, EncodeDocument
from harness.results.phrases import loss_text
from harness.results.views.page import Page


def encode_page(report: EncodeDocument) -> Page:
    """Lay out what was encoded, at how many bits and with how much distortion."""
    page = Page()
    page.line(f"Encoded {_amount_and_file(report)}", "bold")
    for note in report["notes"]:
        page.line(f"  {note}")
    add_codec_table(page, report)
    return page


def decode_page(report: DecodeDocument) -> Page:
    """Lay out what was decoded, and the columns of the file that holds it."""
    page = Page()
    page.line(f"Decoded {_amount_and_file(report)}", "bold")
    page.line()
    row = [report["framework"], f"{report['series']:,}", f"{report['frames']:,}", listed(report["columns"])]
    page.table(["framework", "series", "frames", "columns"], [row], left=4, prose=True)
    return page


def add_codec_table(page: Page, figures: CodecFigures) -> None:
    """Add a table of a codec's distortion and of the bits that it needs."""
    bits = figures["bits_per_frame"]
    rows = [
        ["distortion", loss_text(figures["distortion"])],
        ["signal to noise", "-" if figures["snr_db"] is None else f"{figures['snr_db']:.1f} dB"],
        ["bits per frame, fixed", str(bits["fixed"])],
        ["bits per frame, with entropy coding", f"{bits['entropy']:.2f}"],
        ["codebook vectors used", f"{figures['vectors_used']} of {figures['codebook_size']}"],
    ]
    page.line()
    page.table(["codec", "value"], rows)


def _amount_and_file(report: EncodeDocument | DecodeDocument) -> str:
    return f"{report['frames']:,} frames of {report['series']:,} series into {report['file']}"
