"""Tells the user's data from other values, and keeps it out of exceptions (guarantee 8).

The pytest plugin imports this module, so it imports nothing heavy.
"""

import contextlib
import functools
import gc
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sized
from numbers import Number
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from dpaudit.errors import Fault, UsageError

HOW_TO_SEE = (
    "To see them, give --public-data (in Python, public_data=True), with data that is made up or "
    "not sensitive."
)
WITHHELD = f"Details are withheld, since they may quote the data. {HOW_TO_SEE}"

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")
_Error = TypeVar("_Error", bound=BaseException)
_TABLE_LIBRARIES = frozenset({"pandas", "polars", "pyarrow", "xarray"})
_TABLE_PROTOCOLS = ("__dataframe__", "__arrow_c_stream__", "__arrow_c_array__", "collect_schema")
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.GeneratorType)
_ABOUT_FILES = OSError | ImportError  # their texts name a path or a module
_VOUCHED = "_dpaudit_quotes_no_data"
_LONGEST_ECHO = 80

listeners: list[Callable[[], None]] = []  # told whenever an exception leaves `hiding_data`


def holds_table(value: Any) -> bool:
    """Whether a DataFrame, a Series, their like or a structured array is anywhere in the value."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, _CODE):
            continue
        seen.add(id(item))
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(item, numpy.ndarray | numpy.generic):
            if item.dtype.names:
                return True
            parts = item.flat if item.dtype.kind == "O" else ()
        elif _is_table_type(type(item)):  # type: ignore[arg-type]
            return True
        else:
            parts = gc.get_referents(item)  # items and attributes alike, and it runs no code
        waiting += [part for part in parts if type(part) not in _SCALARS]
    return False


@functools.lru_cache(maxsize=256)
def _is_table_type(kind: type) -> bool:
    libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    from_library = bool(libraries & _TABLE_LIBRARIES) and issubclass(kind, Sized)
    return from_library or any(hasattr(kind, name) for name in _TABLE_PROTOCOLS)


def echo(value: Any) -> str:
    """A wrong argument, for a message. Only a number or a short line is quoted."""
    short = isinstance(value, str) and len(value) <= _LONGEST_ECHO and "\n" not in value
    return repr(value) if short or isinstance(value, Number | None) else type_of(value)


def type_of(value: Any) -> str:
    return f"a value of type {type(value).__name__}"


def vouched(error: _Error) -> _Error:
    """Marks an exception whose text quotes no data, so that `hiding_data` keeps the text."""
    setattr(error, _VOUCHED, True)
    return error


def is_vouched(error: BaseException) -> bool:
    return hasattr(error, _VOUCHED)


def hiding_data(function: Callable[_Arguments, _Returned]) -> Callable[_Arguments, _Returned]:
    """For public functions: exceptions leave without frames, causes or text that may hold data.

    pytest, IPython and rich print the arguments and locals of every frame in a traceback.
    With `public_data=True` an exception is left as it is.
    """

    @functools.wraps(function)
    def guarded(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Returned:
        __tracebackhide__ = True
        try:
            return function(*arguments, **keywords)
        except BaseException as error:
            if keywords.get("public_data") is True:
                raise
            del arguments, keywords  # this frame stays in the traceback
            bare = _bare(error)
        for listener in listeners:
            listener()
        raise bare  # out here, so that it has no context

    return guarded


def _bare(error: BaseException) -> BaseException:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    if not (
        isinstance(error, UsageError | Fault | _ABOUT_FILES)
        or not isinstance(error, Exception | BaseExceptionGroup)  # Ctrl-C, or a test's time-out
        or not frames  # the arguments did not fit the signature
        or is_vouched(error)
    ):
        error = _without_text(error)
        error.add_note("It was raised here:\n" + "".join(traceback.format_list(frames)).rstrip())
    error.__cause__ = error.__context__ = None
    return vouched(error.with_traceback(None))


def _without_text(error: BaseException) -> BaseException:
    """Of the nearest built-in type that takes a text, so that most handlers still catch it."""
    for kind in type(error).__mro__:
        if kind.__module__ == "builtins" and issubclass(kind, BaseException):
            with contextlib.suppress(TypeError):
                return kind(f"dpaudit met a {type(error).__name__}. {WITHHELD}")
    raise AssertionError("BaseException takes a text")


@contextlib.contextmanager
def withholding_text(action: str) -> Iterator[None]:
    """For the user's own code, which may fail on a table before anything shows that it has one."""
    try:
        yield
        return
    except UsageError:
        raise
    except Exception as error:
        ours = Path(__file__).parents[1]
        lines = [
            f" ({Path(frame.filename).name}, line {frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if not Path(frame.filename).is_relative_to(ours)
        ]
        cause = type(error).__name__ + "".join(lines[:1])
        text = (
            str(error)
            if isinstance(error, _ABOUT_FILES)
            else "its text may quote data, so call that function yourself to see it"
        )
    raise UsageError(f"{action} failed with a {cause}: {text}.")
