"""The errors that are the input's doing. Anything else that is raised is a bug."""


class CpnetError(Exception):
    """Work could not be finished, for the reason in the message."""


class UsageError(CpnetError, ValueError):
    """A path, name, option or data set is wrong; the message says which."""


class UnreadableError(CpnetError, ValueError):
    """A file's content cannot be decoded. Trying the same bytes again will not help."""


def describe(error: BaseException) -> str:
    """An error's cause as one line."""
    return " ".join(str(error).split()) or type(error).__name__
