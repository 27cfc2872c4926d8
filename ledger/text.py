"""Users' text, made safe to show."""


def plain(text: str) -> str:
    """Control characters, and those that reorder or hide text, become visible escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
