"""How a codec is shown: beside its baselines, and what it encoded and decoded."""

from harness.errors import listed
from harness.results.documents import CodecFigures, DecodeDocument, EncodeDocument, RateDistortion, TrainedCodec
from harness.results.phrases import counted, loss_text, significant
from harness.results.views.page import Page


def encode_page(report: EncodeDocument) -> Page:
    """Lay out what was encoded, at how many bits and with how much distortion."""
    page = Page()
    page.line(f"Encoded {_amount(report)} into {report['compressed_file']}", "bold")
    for note in report["notes"]:
        page.line(f"  {note}")
    size = report["compressed_bytes"]
    rows = [
        *_figure_cells(report).items(),
        ("bits per frame, cross-entropy", f"{report['bits_per_frame']['cross_entropy']:.2f}"),
        ("bits per frame, on disk", f"{8 * size / report['frames']:.2f}"),
        ("bytes on disk", f"{size:,}"),
    ]
    page.line()
    page.table(["codec", "value"], rows)
    page.line(f"The plain indices are in {report['file']}.")
    for warning in report["warnings"]:
        page.line(warning, "yellow")
    return page


def decode_page(report: DecodeDocument) -> Page:
    """Lay out what was decoded, and the columns of the file that holds it."""
    page = Page()
    page.line(f"Decoded {_amount(report)} into {report['file']}", "bold")
    for note in report["notes"]:
        page.line(f"  {note}")
    page.line()
    row = [report["framework"], f"{report['series']:,}", f"{report['frames']:,}", listed(report["columns"])]
    page.table(["framework", "series", "frames", "columns"], [row], left=4, prose=True)
    return page


def add_trained_codec(page: Page, codec: TrainedCodec) -> None:
    """Add a table of the best checkpoint beside the baselines, and say which wins."""
    columns = [_figure_cells(each) for each in (codec, *codec["baselines"].values())]
    page.line()
    page.line(f"The best checkpoint, {_where_measured(codec)}:")
    page.table(
        ["", "this codec", *codec["baselines"]], [[name, *(each[name] for each in columns)] for name in columns[0]]
    )
    page.line(verdict(codec), "bold" if codec["beats_baselines"] else "bold yellow")
    if "started_from" not in codec:
        loss = loss_text(codec["loss_unquantised"])
        page.line(f"Without the codebook the loss was {loss}, after epoch {codec['after_epoch']}.")


def add_sizes(page: Page, curve: RateDistortion) -> None:
    """Add a table of the distortion at each size, and a verdict for each at which the codec does not win."""
    first = curve["sizes"][0]["codec"]
    rows = []
    for size in curve["sizes"]:
        codec = size["codec"]
        distortions = [loss_text(each["distortion"]) for each in (codec, *codec["baselines"].values())]
        bits = codec["bits_per_frame"]
        rows.append([size["folder"], bits["fixed"], f"{bits['entropy']:.2f}", *distortions])
    page.line()
    page.line(f"The distortion of each best checkpoint, {_where_measured(first)}:")
    page.table(["run", "bits", "entropy", "this codec", *first["baselines"]], rows)
    if all(size["codec"]["beats_baselines"] for size in curve["sizes"]):
        page.line("The codec beats both baselines at every size.", "bold")
    for size in curve["sizes"]:
        lost = [] if size["codec"]["beats_baselines"] else [verdict(size["codec"])]
        for sentence in (*lost, *size["warnings"]):
            page.line(f"{size['folder']}: {sentence}", "yellow")


def verdict(codec: TrainedCodec) -> str:
    name, best = min(codec["baselines"].items(), key=lambda each: each[1]["distortion"])
    share = (
        f"{significant(codec['distortion'] / best['distortion'])} times that of {name}" if best["distortion"] else None
    )
    if codec["beats_baselines"]:
        return f"The codec beats both baselines: its distortion is {share}, the better one."
    if "started_from" in codec:
        return (
            f"The codec is no better than {name}, at which it started. Training has found nothing to add on this data."
        )
    return (
        f"The codec loses to {name}: its distortion is {share or 'above 0'}. A new run with --set encoder=search "
        "starts at the better baseline."
    )


def _figure_cells(figures: CodecFigures) -> dict[str, str]:
    return {
        "distortion": loss_text(figures["distortion"]),
        "signal to noise": "-" if figures["snr_db"] is None else f"{figures['snr_db']:.1f} dB",
        "codebook vectors used": f"{figures['vectors_used']} of {figures['codebook_size']}",
        "bits per frame, fixed": str(figures["bits_per_frame"]["fixed"]),
        "bits per frame, entropy": f"{figures['bits_per_frame']['entropy']:.2f}",
    }


def _where_measured(codec: TrainedCodec) -> str:
    on = codec["measured_on"]
    parts = counted(on["recordings"], "whole recording") if on["whole"] else f"{on['recordings']:,} sampled stretches"
    return f"on {on['frames']:,} {'held-out' if on['held_out'] else 'training'} frames in {parts}"


def _amount(report: EncodeDocument | DecodeDocument) -> str:
    return f"{report['frames']:,} frames of {report['series']:,} series"
