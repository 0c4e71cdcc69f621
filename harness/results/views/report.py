"""How the recommendations of a report are shown."""

from harness.results.documents import ReportDocument
from harness.results.views.page import Page


def report_page(document: ReportDocument, with_files: bool = True) -> Page:
    """Lay out the recommendation for each comparison, and unless told otherwise the files that were written."""
    page = Page()
    rows = [[comparison["title"], comparison["recommendation"]] for comparison in document["comparisons"]]
    page.table(["comparison", "recommendation"], rows, left=2, prose=True)
    if document["warning"]:
        page.line(document["warning"], "yellow")
    if with_files:
        page.line(saved_message(document))
    return page


def saved_message(document: ReportDocument) -> str:
    return f"Saved {', '.join(document['files'])}"
