"""How figures and lists are put into words."""

import math
from collections.abc import Iterable


def figure(value: float) -> str:
    """Three significant digits, with an exponent only where it is shorter to read."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if 1000 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    mantissa, _, exponent = f"{value:.3g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def percent(share: float) -> str:
    return f"{figure(float(f'{100 * share:.2g}'))}%" if 0 < share < 0.02 else f"{share:.0%}"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(bytes_: float) -> str:
    for unit in ("bytes", "KB", "MB"):
        if bytes_ < 1000:
            return f"{bytes_:.0f} {unit}"
        bytes_ /= 1000
    return f"{bytes_:.1f} GB"


def shape(sizes: Iterable[int]) -> str:
    return str(tuple(sizes))


def listed(items: Iterable[str], limit: int = 3) -> str:
    unique = list(dict.fromkeys(items))
    if len(unique) > limit + 1:
        return f"{', '.join(unique[:limit])} and {len(unique) - limit} more"
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))
