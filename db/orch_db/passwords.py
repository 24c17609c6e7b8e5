"""Keeping a database's password out of text. This imports nothing slow."""

import re

# As much as could be a password is hidden, since one may be typed with its @ or / unescaped.
_IN_PARAMETER = re.compile(r"(?i)(password\s*=\s*)('[^']*'|[^&]*)")
_BEFORE_HOST = re.compile(r"(?is)((?:://|\bpostgres[\w+]*:/)[^/:]*:).*@")


def hide_passwords(text: str) -> str:
    return _BEFORE_HOST.sub(r"\1***@", _IN_PARAMETER.sub(_hidden, text))


def _hidden(parameter: re.Match[str]) -> str:
    return f"{parameter[1]}***{'@' if '@' in parameter[2] else ''}"
