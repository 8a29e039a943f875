"""Results that are short enough for a model's context."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

# About 5,000 tokens.
MAX_CHARACTERS = 16_000
_KEPT = ("findings", "suspicions", "hypotheses", "health", "problems", "steps", "status", "ending")
_LEFT_OUT = ("evidence", "column", "step")


def shortened(text: str, advice: str = "") -> str:
    """The end stays, since a summary is there."""
    if len(text) <= MAX_CHARACTERS:
        return text
    gap = f"\n[The middle is left out.{' ' * bool(advice)}{advice}]\n"
    tail = MAX_CHARACTERS // 4
    return text[: MAX_CHARACTERS - tail - len(gap)] + gap + text[-tail:]


def summary(document: Mapping[str, Any], stderr: str = "") -> str:
    """Of a result's JSON. The checks are only counted."""
    kept = {key: _trimmed(document[key]) for key in _KEPT if document.get(key) not in (None, [])}
    kept = {"findings": [], **kept, "checks": Counter(document["checks"].values())}
    if document["status"] and "Traceback" in stderr:
        traceback = stderr[stderr.rindex("Traceback") :].split("\n\n")[0]
        kept["traceback"] = traceback[-MAX_CHARACTERS // 8 :]
    while len(text := json.dumps(kept, ensure_ascii=False)) > MAX_CHARACTERS:
        # The least important entries come last in each list.
        lists = [value for value in kept.values() if isinstance(value, list) and len(value) > 1]
        if not lists:
            return shortened(text)
        max(lists, key=lambda value: len(str(value))).pop()
        kept["left_out"] = kept.get("left_out", 0) + 1
    return text


def _trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return [_trimmed(item) for item in value]
    if not isinstance(value, dict):
        return value
    items = ((key, item) for key, item in value.items() if key not in _LEFT_OUT)
    return {key: _trimmed(item) for key, item in items if item not in ("", [])}
