"""Makes the user's text safe and short to show."""

import os
import re
import unicodedata

# The first character of what a CI runner would obey in a log: `::error::` at the start of a line
# for GitHub, and anywhere in one `##[error]`, Azure's `##vso[...]` or TeamCity's `##teamcity[...]`.
_CI_COMMAND = re.compile(r"(?m)^[^\S\n]*:(?=:[A-Za-z])|#(?=#(?:vso|teamcity)?\[[A-Za-z])")


def printable(text: str) -> str:
    """Spell out control characters, so that no escape sequence or direction mark takes effect."""
    if text.isprintable():
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        else character
        for character in text
    )


def inert(log: str) -> str:
    """Spell out the start of each command to a CI runner, as `printable` does a terminal's."""
    return _CI_COMMAND.sub(lambda match: f"{match[0][:-1]}\\x{ord(match[0][-1]):x}", log)


def shown_path(file: str, root: str) -> str:
    inside = root and file.startswith(os.path.join(root, ""))
    return os.path.relpath(file, root) if inside else file
