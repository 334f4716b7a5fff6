"""Say which file ran into which of the process's limits."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gg.checkpoint._common.messages import StrPath, readable_size

if sys.platform != "win32":
    import resource  # not later: with no descriptor left, nothing can be imported

# For each error, the limits that cause it: their name in `resource`, subject and ulimit flag.
_LIMITS = {
    errno.EMFILE: [("RLIMIT_NOFILE", "open files", "-n")],
    errno.ENOMEM: [("RLIMIT_AS", "address space", "-v"), ("RLIMIT_DATA", "memory", "-d")],
    errno.EFBIG: [("RLIMIT_FSIZE", "a file's size", "-f")],
}


@contextmanager
def naming_limits(path: StrPath) -> Iterator[None]:
    """Give a system error the name of its file, and the limit that caused it, if one did."""
    try:
        yield
    except MemoryError:
        raise OSError(
            errno.ENOMEM, "out of memory" + _limit_behind(errno.ENOMEM), str(path)
        ) from None
    except OSError as error:
        if error.errno and error.strerror:
            limit = _limit_behind(error.errno)
            error.strerror = error.strerror.removesuffix(limit) + limit  # once, however nested
            error.filename = error.filename or str(path)
        raise


def _limit_behind(number: int) -> str:
    """What to add to the message of the system error `number`. It is empty if no limit is set."""
    if sys.platform == "win32":
        return ""
    text = ""
    for name, subject, flag in _LIMITS.get(number, ()):
        limit = resource.getrlimit(getattr(resource, name))[0]
        if limit != resource.RLIM_INFINITY:
            amount = f"{limit:,}" if number == errno.EMFILE else readable_size(limit)
            text += f" (the limit on {subject} is {amount}; raise it with ulimit {flag})"
    return text
