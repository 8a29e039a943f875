"""Records about what the script was told: its arguments, its config files and what came of them."""

from gradsleuth.trace.base import Part, Record
from gradsleuth.trace.process import SourceFile

Scalar = bool | int | float | str | None


class Setting(Part, frozen=True):
    """A value as the script held it, after all defaults, files and arguments had had their say."""

    # As in `optim.lr`.
    name: str
    value: Scalar


class Entry(Part, frozen=True):
    """A value in a config file, as it is written there, without its quotes."""

    key: tuple[str, ...]
    value: str
    line: int
    # In bytes from 0, as a `Site` counts.
    column: int


class ConfigFile(Part, frozen=True):
    path: str
    # The lines of the entries, with secrets masked. All others are empty.
    text: str
    entries: tuple[Entry, ...]
    # The keys under which Hydra puts its contents.
    package: tuple[str, ...] = ()
    # Nothing says that it was read, except that it agrees with the settings.
    maybe: bool = False


class Settings(Record, frozen=True):
    """Written once, as training begins. It holds nothing that looks like a secret."""

    values: tuple[Setting, ...] = ()
    script: str = ""
    arguments: tuple[str, ...] = ()
    # One that overrides another comes before it.
    files: tuple[ConfigFile, ...] = ()
    # The user's modules that declare options or hold constants.
    modules: tuple[SourceFile, ...] = ()


def is_same(written: str, value: object) -> bool:
    """Whether a value in a file or an argument is this one."""
    try:
        return float(written) == float(str(value))
    except ValueError:
        return written.lower() == str(value).lower()
