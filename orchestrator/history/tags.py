"""Tags as people type them."""

from collections.abc import Iterable

from orchestrator.errors import InputError


def parse_tags(pairs: Iterable[str]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip()
        if not key or not equals:
            raise InputError(f'cannot read the tag "{pair}"; write KEY=VALUE, such as release=1.4')
        if tags.setdefault(key, value) != value:
            raise InputError(f'the tag "{key}" is given two values, and a run has one; keep one of them')
    return tags
