"""Reading what frameworks print when a user's code fails."""

import re
import traceback


def frames_in(text: str) -> list[traceback.FrameSummary]:
    """Those of a printed traceback."""
    found = re.findall(r'File "(.*?)", line (\d+)', text)
    return [traceback.FrameSummary(file, int(line), "", lookup_line=False) for file, line in found]


def gist(error: BaseException) -> str:
    """Keras, autograph and tf.data open with where the error was met, and give the error itself further down."""
    text = re.sub(r"\x1b\[\d+m|\{\{function_node.*?\}\}", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and "Exception encountered" not in line]
    named = (
        re.findall(r"\w+Error: (?!Exception encountered).*", text)
        if re.search("in user code|user-defined", text)
        else []
    )
    return str(next(iter([*named[-1:], *lines]), ""))[:300]
