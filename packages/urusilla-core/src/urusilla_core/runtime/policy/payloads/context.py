"""Tells data from what only looks like it: code, a diff, search hits, or a shape to answer in.

There the spelling is the point. When unsure, it is left alone.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator

from urusilla_core.runtime.policy.payloads import shapes

Span = tuple[int, int]

_FENCE = re.compile(r"```+([\w+-]{0,20})")
_DATA_TAGS = ("", "json", "jsonc", "jsonl", "text")
_BLANK = re.compile(r"\s{0,200}+")
_LINE_OF_CODE = re.compile(
    r"""(?mx)^(?: @@\ -\d | diff\ --git\  | \#!/ | \#include\b | [<>]{7}[ ] | \+\+\+\ \S
    | \+\ ?[\[{]  # a diff without its header
    | \*\*\*\ (?:Begin|Update)\  | (?:>>>|RUN)\ [a-z_] | FROM\ [\w./:-]+(?:\ AS\ \w+)?$
    | package\ [\w.]+;?$ | (?:EOF|esac)$
    | [\w-]{1,40}:\n\ {2,8}(?:-\ )?[\w-]{1,40}:\n  # nested YAML
    # A line that opens a block, a text of many lines or a script, or that closes a block.
    | [^\n]{0,200}?(?: <<[-~]?['"]?[A-Z]+['"]?$ | [=(]\ ?(?:"{3}|'{3}|`)$ | <script\b )
    | [ \t]{0,40}+(?: (?:\w{1,12}\ )?[\w.$]{1,80}+\([^\n]{0,200} | [\]})]{0,3} )\);$  # a call
    | \ {0,40}+(?: (?:public|private|class|struct|resource)\ [^\n]{0,200}\{$ | (?:end|fi)$ )
    | [ \t]{0,40}+(?:\d{1,7}[\t:|\u2192]\s{0,40}+)?
      (?: import\ [\w.{*"'][^\n]{0,200}(?:from\ ["']|;$) | import\ [\w.]+(?:,\ [\w.]+|\ as\ \w+)*$
        | from\ [\w.]+\ import\  | (?:async\ )?(?:def|function|func|fn)\ \w+\( | class\ \w+\ ?[:({]
        | (?:export\ )?(?:const|let|var)\ \w+\ ?[=:] | [A-Za-z_][\w.]{0,80}\ =\ \S ))"""
)
# What may stand before data on its line: words, and then a space or a colon.
_PROSE_LEAD = re.compile(r".*(?:[\w.!?:*\])\"']\s+|[\uff1a\u3002]\s*)|[A-Za-z ]+:|[-*\u2022] ")
_CODE_LEAD = re.compile(
    r"""(?x) (?:\b(?:return|yield|await|assert|in|default|echo|VALUES)|["']:)\s+\Z
    | \A(?:\S*[./]\S*[:-])?\d+[:-]\s | \A\S+\.\w+:\d+ | \A\d+\t | \A\S*(?:/\S*|\.[a-z]{1,5}):\s+\Z
    | (?:\A|\s)(?:\$\$|ENV\ \w+)\s+\Z"""
)
_CONTINUES_CODE = re.compile(r"[=(\[\\]\s*\Z|,\s*\n[ \t]+\Z")
# A row of some larger thing that could not be read is no payload of its own.
_CODE_TRAIL = re.compile(r"""\s*+[\]})]|;|\.\w|\[\w*\]|, ?\n? *+(?:[\[{'"]|[\w.]+[(=])""")


def free_to_rewrite(text: str, spans: list[Span]) -> set[int]:
    """The start of each span that is plain data."""
    if len(spans) == 1 and not (text[: spans[0][0]].strip() or text[spans[0][1] :].strip()):
        return {spans[0][0]}
    found, previous_end, is_a_shape = set(), 0, False
    for start, end in _outside_code(text, spans):
        before = text[max(start - shapes.NEARBY, previous_end) : start]
        is_a_shape = shapes.is_a_shape(text, before, (start, end), follows_one=is_a_shape)
        if not (is_a_shape or _is_part_of_a_line_of_code(text, before, end)):
            found.add(start)
        previous_end = end
    return found


def _outside_code(text: str, spans: list[Span]) -> Iterator[Span]:
    """Fences part a text into stretches, and one that holds code holds no data."""
    marks = list(_FENCE.finditer(text)) if spans else []
    starts, ends = [0, *(m.end() for m in marks)], [*(m.start() for m in marks), len(text)]
    is_code: dict[int, bool] = {}
    for start, end in spans:
        index = bisect_right(starts, start) - 1
        if index not in is_code:
            is_code[index] = bool(_LINE_OF_CODE.search(text, starts[index], ends[index]))
        if index % 2 and index < len(marks) and marks[index - 1][1].lower() not in _DATA_TAGS:
            # A fence in a programming language may still hold one payload and no more.
            if _BLANK.fullmatch(text, starts[index], start) and _BLANK.fullmatch(
                text, end, ends[index]
            ):
                yield start, end
        elif not is_code[index]:
            yield start, end


def _is_part_of_a_line_of_code(text: str, before: str, end: int) -> bool:
    if _CODE_TRAIL.match(text, end) or _CONTINUES_CODE.search(before[-60:]):
        return True
    lead = before.rpartition("\n")[2].lstrip()
    return bool(lead) and (not _PROSE_LEAD.fullmatch(lead) or bool(_CODE_LEAD.search(lead)))
