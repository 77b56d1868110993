"""URLs as people type them, and keeping their passwords out of what is shown."""

import re
from urllib.parse import quote, unquote

# People paste passwords unescaped, so one runs to the last @ before the URL's options.
_LOGIN = re.compile(r"^([\w+]+://[^/:]*:)((?:(?!\?\w+=).)*)@")
_IN_TEXT = re.compile(
    r"(?<=://)([^/\s:@]*:)\S*(?=@)|(\b(?:password|passwd|pwd|secret|token)=)[^\s&;]+",
    re.I,
)


def escaped(url: str) -> str:
    """The URL with the @, / and the like of its password escaped, as parsers need them."""
    return _LOGIN.sub(lambda login: f"{login[1]}{quote(unquote(login[2]), safe='')}@", url)


def without_passwords(text: str, *urls: str) -> str:
    """Masks whatever looks like a password, and the passwords of `urls` wherever they stand."""
    for login in filter(None, map(_LOGIN.match, urls)):
        for spelling in filter(None, (login[2], unquote(login[2]))):
            text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", text)
    return _IN_TEXT.sub(lambda match: f"{match[1] or match[2]}***", text)
