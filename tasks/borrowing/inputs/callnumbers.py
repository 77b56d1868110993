"""Call numbers to classes, by Chinese Library Classification (CLC) or a decimal scheme."""

import re
from collections.abc import Sequence
from typing import Literal

Scheme = Literal["auto", "clc", "decimal", "none"]

# A shelf prefix is letters and a separator, or one for discs written hard against the class.
_CLC = re.compile(
    r"(?:[^\dA-Z]*|\D*[^\dA-Z.-]|[A-Z]+[-.]|DVD?|V?CD)"
    r"(T[BDEFGHJKLMNPQSUV]|DF|[A-KN-VXZ])(?: ?(\d[\d.]*)|-\d|/\d|$)"
)
_DECIMAL = re.compile(r"(\D*?)(\d{3})(?!\d)(?:\.(\d+))?")
_WITHOUT_ZEROS = re.compile(r"(\d{1,2})(?:\.(\d+))?")  # 005.1, as a spreadsheet saves it


def clc_class(number: str, depth: int) -> str | None:
    if not (found := _CLC.match(number)):
        return None
    letters, code = found[1], found[1] + (found[2] or "").replace(".", "")
    code = code[: depth + (letters in ("TP", "TU"))]
    point = len(letters) + 3
    return f"{code[:point]}.{code[point:]}".rstrip(".")


def decimal_class(number: str, depth: int) -> str | None:
    if not (found := _WITHOUT_ZEROS.fullmatch(number) or _DECIMAL.match(number)):
        return None
    whole, fraction = found.groups("")[-2:]
    code = (whole.zfill(3) + fraction)[:depth].ljust(3, "0")
    return f"{code[:3]}.{code[3:]}".rstrip(".")


def detect(numbers: Sequence[str]) -> Scheme:
    """The scheme that most of these distinct, upper-case cells follow."""
    sample = numbers[:: len(numbers) // 2000 + 1]
    numbered = [number for number in sample if any(map(str.isdigit, number))]
    # I247.5 reads both ways, so it is a decimal number with a prefix only where plain ones abound.
    clc = sum(bool(_CLC.match(number)) for number in numbered)
    prefixes = [found[1] for number in numbered if (found := _DECIMAL.match(number))]
    plain = prefixes.count("")
    if plain > max(clc / 2, 0.2 * len(sample)):
        return "decimal" if len(prefixes) + clc > len(sample) / 2 else "none"
    return "clc" if clc > len(sample) / 2 else "none"
