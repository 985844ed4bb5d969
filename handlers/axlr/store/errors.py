"""What may be said of a database's error."""


def first_line(error: Exception) -> str:
    """Later lines quote the statement and its values, which are someone's text. SQLAlchemy's wrapping is left out."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0] or type(error).__name__
