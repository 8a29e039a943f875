"""Makes the user's text safe and short to show."""

import os
import unicodedata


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


def shown_path(file: str, root: str) -> str:
    inside = root and file.startswith(os.path.join(root, ""))
    return os.path.relpath(file, root) if inside else file
