"""Tells data that shows the model how to answer. Rewritten, it would ask for another answer."""

import re

_SHAPE = r"(?:format|structure|shape|schema|template|layout|form|example|pattern)s?\b"
_MAKE = "return|produce|give|emit|write|generate"
_ANSWER = rf"(?:repl(?:y|ies)|respond|responses?|answers?|outputs?|{_MAKE})\b"
_ASKS_FOR_SHAPE = re.compile(
    rf"""(?ix)
    (?: (?:\A|[.!?:,\n]|\b(?:please|and|then|must|should|to|always|only))\s*+
        (?:{_ANSWER}|use\b|follow\b|match\b|provide\b|format\b|your\ {_ANSWER})
        [^.!?\n]{{0,120}}? \b(?:{_SHAPE}|like\b|as\ follows|such\ as|exactly\b|as\ in\b|JSON\b)
      | \b(?:{_ANSWER}|expected|desired|required)\ {_SHAPE}
      | \b(?:example|sample|expected|desired)\ {_ANSWER}
      | \b(?:must|should)\ (?:look|be|match|follow|have)\b
      | (?:\A|[.!?\n])\W{{0,4}}(?:for\ )?{_SHAPE}
    ) [^.!?\n]{{0,60}} \W{{0,12}} (?:(?:json|e\.g)\W{{0,8}})? \Z"""
)
_POINTS_BACK = re.compile(
    rf"(?i)\b(?:{_SHAPE} (?:shown |given )?above"
    rf"|(?:the above|the same|this|that) (?:\w+ )?{_SHAPE})"
)
_PLACEHOLDER = re.compile(r"""["'](?:<[\w ]{1,40}>|\.\.\.)["']""")
# Any mention of a shape is reason to doubt, also in the languages that we could name it in.
_SHAPE_WORD = re.compile(
    r"(?i)(?:format(?:s|os?)?|\b(?:e?stru[ck]?t{1,2}ur[ae]?|shape|schema|template|layout)s?"
    r"|vorlage|plantilla|esquema|mod[eè]le|schéma)(?![a-z])"
    r"|格式|结构|模板|形式|フォーマット"
    r"|형식|формат|структур"
)
_ONLY_DESCRIBES = re.compile(r"(?i)(?:\bin|\() ?(?:json|dict|python|list) format\W*\Z")
_REPORTS_DATA = re.compile(
    r"(?i)\b(?:(?<!\bbe )(?:returned|found|came back with)"
    r"|here (?:are|is) the (?:rows|records|results|data))\W*\Z"
)
_ASKS_IN_SHORT = re.compile(
    rf"(?i)\b{_ANSWER}[^.!?\n]{{0,80}}\b(?:as|with|in|one of (?:these|the following))\W{{0,12}}\Z"
)
_WORKED_EXAMPLE = re.compile(
    r"(?is)\b(?:input|q|question|example[ \d]*):.*\n\W*(?:output|a|answer):\W*\Z"
)
_ALTERNATIVE = re.compile(
    r"(?i)\W*(?:json\W*)?(?:(?:or|and|else|otherwise)\b.{0,80}\W*(?:json\W*)?)?"
)
NEARBY = 240


def introduces_a_shape(before: str) -> bool:
    """Whether these words, which data follows, ask for it as an answer."""
    before = before[-NEARBY:]
    last_line = before.removesuffix("json\n").rstrip("` \r\n").rpartition("\n")[2]
    if _ASKS_FOR_SHAPE.search(before) or _WORKED_EXAMPLE.search(before):
        return True
    return not _REPORTS_DATA.search(last_line) and bool(
        _ASKS_IN_SHORT.search(last_line) or _SHAPE_WORD.search(_ONLY_DESCRIBES.sub("", last_line))
    )


def is_a_shape(text: str, before: str, span: tuple[int, int], *, follows_one: bool) -> bool:
    return bool(
        introduces_a_shape(before)
        or (follows_one and _ALTERNATIVE.fullmatch(before))
        or _POINTS_BACK.search(text, span[1], span[1] + NEARBY)
        or _PLACEHOLDER.search(text, *span)
    )
