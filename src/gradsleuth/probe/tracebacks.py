"""Makes a traceback read as it would without the probe."""

from types import TracebackType


def remove_our_frames(error: BaseException) -> TracebackType | None:
    """Clean an exception and all that it chains to, and return its traceback.

    Wrappers take themselves out as an exception passes. What remains is the detour that torch's
    Python functions make through a function mode, and an interrupt that landed in our own code.
    """
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (current := pending.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            current.__traceback__ = _cleaned(current.__traceback__)
            pending += (current.__cause__, current.__context__)
    return error.__traceback__


def _cleaned(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    kept: list[TracebackType] = []
    for index, entry in enumerate(entries):
        if _is_ours(entry):
            continue
        if entry.tb_frame.f_code.co_name == "handle_torch_function" and kept:
            again = next((e for e in entries[index + 1 :] if not _is_ours(e)), None)
            if again is None or again.tb_frame.f_code is kept[-1].tb_frame.f_code:
                kept = kept[:-1] if again else kept
                continue
        kept.append(entry)
    cleaned = None
    for entry in reversed(kept):
        cleaned = TracebackType(cleaned, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return cleaned


def _is_ours(entry: TracebackType) -> bool:
    return bool(entry.tb_frame.f_globals.get("__name__", "").startswith("gradsleuth.probe"))
