"""Reading what frameworks print when code fails."""

import re
import traceback

_LONGEST_REASON = 300


def first_line(error: BaseException) -> str:
    """Return the first line of the error's message that is not empty."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return lines[0][:_LONGEST_REASON] if lines else ""


def frames_in(text: str) -> list[traceback.FrameSummary]:
    """Return the frames of a traceback that is printed in this text."""
    found = re.findall(r'File "(.*?)", line (\d+)', text)
    return [traceback.FrameSummary(file, int(line), "", lookup_line=False) for file, line in found]


def root_cause(error: BaseException) -> str:
    """Return the line of the message that says what went wrong.

    Keras, autograph and tf.data open with where the error was met, and give the error itself further down.
    """
    text = re.sub(r"\x1b\[\d+m|\{\{function_node.*?\}\}", "", str(error))
    if re.search("in user code|user-defined", text):
        inner_errors = re.findall(r"\w+Error: (?!Exception encountered).*", text)
        if inner_errors:
            return str(inner_errors[-1][:_LONGEST_REASON])
    lines = [line.strip() for line in text.splitlines() if line.strip() and "Exception encountered" not in line]
    return lines[0][:_LONGEST_REASON] if lines else ""
