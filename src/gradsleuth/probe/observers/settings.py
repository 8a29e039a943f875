"""What the script was told, read once, while its config is still in its variables."""

import contextlib
import linecache
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from gradsleuth.probe.events import Backward, Step
from gradsleuth.probe.observer import Observer
from gradsleuth.probe.packages import USER, package_of
from gradsleuth.probe.settings.files import config_files
from gradsleuth.probe.settings.objects import settings_in
from gradsleuth.probe.sites import frames_from, variables_of
from gradsleuth.probe.state import Probe
from gradsleuth.trace.masking import has_secret_value, is_secret_name, masked_command
from gradsleuth.trace.process import SourceFile
from gradsleuth.trace.settings import Settings

MAX_MODULES, MAX_MODULE_CHARACTERS = 20, 64 << 10
_SCRIPT = ("<module>", "__main__")
_MODULE_NAME = re.compile(r"conf|cfg|setting|param|const|default|opt(s|ions?)?\.py|arg(s|ument)")
_DECLARES = re.compile(r"add_argument\(|@(dataclasses\.)?dataclass|\.option\(")
# A name that is soon followed by a quoted value, as in `"--token", default="..."`.
_GIVEN_TEXT = re.compile(r"""\b(\w+)\b(?=[^=]{0,40}?(?:type=\w+,\s*\w+)?[=:]\s*["'])""")


class Configuration(Observer):
    name = "settings"

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._began, self._folder, self._done = time.time(), os.getcwd(), False

    def before_backward(self, backward: Backward, loss: torch.Tensor) -> None:
        self._record()

    def before_step(self, step: Step) -> None:
        self._record()

    def _record(self) -> None:
        if not self._done:
            self._done = True
            self.probe.write(self._settings())

    def _frames(self) -> list[FrameType]:
        """From the script inwards. A launcher of the user's own may have run it with `runpy`."""
        frames = []
        for frame in frames_from(sys._getframe()):
            if self.probe.sites.package(frame.f_code) is USER:
                frames.append(frame)
                if (frame.f_code.co_name, frame.f_globals.get("__name__")) == _SCRIPT:
                    break
        return frames[::-1]

    def _settings(self) -> Settings:
        frames = self._frames()
        variables: dict[str, Any] = {}
        for frame in frames:
            variables |= variables_of(frame) or frame.f_globals
        values = settings_in(variables)
        paths = [os.path.join(self._folder, frame.f_code.co_filename) for frame in frames]
        script = os.path.normpath(paths[0]) if paths else ""
        folders = list(dict.fromkeys([self._folder, os.path.dirname(script) or self._folder]))
        modules = list(_modules(folders))[:MAX_MODULES]
        texts = [*map(_text, dict.fromkeys(paths)), *(module.text for module in modules)]
        arguments = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
        return Settings(
            values,
            script if script.isprintable() else "",
            masked_command(arguments),
            config_files(arguments, texts, values, folders, self._began),
            tuple(m for m in modules if m.path not in paths and not _holds_secret(m.text)),
        )


def _text(path: str) -> str:
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


def _modules(folders: Sequence[str]) -> Iterator[SourceFile]:
    roots = tuple(os.path.join(folder, "") for folder in folders)
    for module in list(sys.modules.values()):
        path = None
        with contextlib.suppress(AttributeError):
            # Asking a lazy module would load it.
            path = object.__getattribute__(module, "__dict__").get("__file__")
        if type(path) is not str or not (path.startswith(roots) and path.isprintable()):
            continue
        text = _text(path) if package_of(path) is USER else ""
        declares = _MODULE_NAME.search(os.path.relpath(path, folders[0])) or _DECLARES.search(text)
        if declares and 0 < len(text) <= MAX_MODULE_CHARACTERS:
            yield SourceFile(os.path.normpath(path), text)


def _holds_secret(text: str) -> bool:
    return has_secret_value(text) or any(map(is_secret_name, _GIVEN_TEXT.findall(text)))
