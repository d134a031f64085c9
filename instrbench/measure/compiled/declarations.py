"""The variables that a C set-up declares.

Clang's C has no nested functions, so it must be stopped from folding these into the statement.
"""

import re

_NOT_CODE = re.compile(r"""//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_BRACKETS = re.compile(r"\([^(){}\[\]]*\)|\{[^(){}\[\]]*\}|\[[^(){}\[\]]*\]")
# unsigned long total, *next
_DECLARATION = re.compile(r"\s*(?:\w+[\s*]+)+\w+\s*(?:,[\s*]*\w+\s*)*")
_NOT_VARIABLES = {
    *("typedef", "register", "return", "goto", "else", "do", "case", "asm", "__asm__"),
    "extern",  # It may be defined nowhere, and the optimiser cannot know its value anyway.
}
_TAGS = re.compile(r"\b(?:struct|union|enum)\s+\w+")


def declared_names(setup: str) -> list[str]:
    """Those of the plain declarations at the outermost level. It errs on the side of fewer."""
    code = _NOT_CODE.sub(lambda found: " " if found[0][0] == "/" else " @ ", setup)
    if re.search(r"(?m)^\s*#\s*if", code):
        return []
    code = re.sub(r"(?m)^\s*#.*", "", code)
    while (flatter := _BRACKETS.sub(_without, code)) != code:
        code = flatter
    names: list[str] = []
    for statement in code.split(";"):
        plain = _TAGS.sub("tag", re.sub(r"=[^,]*", "", statement))
        if _DECLARATION.fullmatch(plain) and not _NOT_VARIABLES & {*re.findall(r"\w+", plain)}:
            names += (re.findall(r"\w+", declarator)[-1] for declarator in plain.split(","))
    return names


def _without(brackets: re.Match[str]) -> str:
    """An array's size goes. A block ends a statement, and a call spoils one, unless they are in an
    initial value."""
    if brackets[0][0] == "[":
        return ""
    in_value = "=" in brackets.string[: brackets.start()].rpartition(";")[2]
    return " @ " if brackets[0][0] == "(" or in_value else " @;"
