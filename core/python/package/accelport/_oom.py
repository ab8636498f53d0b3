"""Recognising an out-of-memory exception."""

from accelport._errors import Error
from accelport._native import Host

_ENOMEM = 12
_OOM_TYPES = ("MemoryError", "OutOfMemoryError")
_MAX_EXCEPTIONS = 100


def is_oom_error(error: object, *, probable: bool = False) -> bool:
    """Whether `error`, or an exception that led to it, says that memory ran out. It never raises.

    It goes by type first, then by text, through the chain that a traceback would show. With
    `probable`, errors that often mean out of memory but have other causes count too.
    """
    try:
        chain = _chain(error)
        if any(map(_has_oom_type, chain)):
            return True
        return _classify("\n".join(map(_text, chain))) in (
            "device",
            "host",
            probable and "probable",
        )
    except Exception:
        return False


def _chain(error: object) -> list[Exception]:
    found: dict[int, Exception] = {}
    waiting = [error]
    while waiting and len(found) < _MAX_EXCEPTIONS:
        link = waiting.pop()
        # An interrupt is not an out-of-memory error, whatever it interrupted.
        if isinstance(link, Exception) and id(link) not in found:
            found[id(link)] = link
            waiting.append(link.__cause__ if link.__suppress_context__ else link.__context__)
            if "BaseExceptionGroup" in _type_names(link):
                waiting.extend(getattr(link, "exceptions", ()))
    return [*found.values()]


def _type_names(error: Exception) -> list[str]:
    # By name, so that no framework has to be imported.
    return [base.__name__ for base in type(error).__mro__]


def _has_oom_type(error: Exception) -> bool:
    is_enomem = isinstance(error, OSError) and error.errno == _ENOMEM
    return is_enomem or any(name in _OOM_TYPES for name in _type_names(error))


def _text(error: Exception) -> str:
    try:
        # The type is left out, since that has been judged already.
        return str(error).encode(errors="replace").decode()
    except Exception:
        return ""


def _classify(text: str) -> str:
    try:
        return Host().classify_oom(text).class_
    except Error:
        return Host._classify_oom_plainly(text).class_
