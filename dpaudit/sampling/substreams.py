"""The `rng` of paired runs, which starts each of its calls on a substream of its own.

So two runs stay together even where one draws more numbers, as in `rng.random(len(data))`. No
substream is started twice within a run, so each run is distributed as with any generator.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.random import Generator

_METHODS = [
    name
    for name in dir(Generator)
    if not name.startswith("_") and name not in ("bit_generator", "spawn")
]
_SIZE_AT = {  # the position of `size` among a method's arguments, where it is not 2
    0: "bytes random standard_cauchy standard_exponential standard_normal",
    1: "chisquare choice dirichlet exponential geometric logseries pareto poisson power rayleigh "
    "standard_gamma standard_t weibull zipf",
    3: "hypergeometric noncentral_f triangular",
}
_OF_VECTORS = "dirichlet", "multinomial", "multivariate_hypergeometric", "multivariate_normal"
_Method = Callable[..., Any]


class _NoSeed(np.random.bit_generator.ISeedSequence):
    """For a generator whose state is set before each use. Real seeding takes ten times as long."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.ones(n_words, dtype)


_NO_SEED: Any = _NoSeed()


class CommonGenerator(Generator):
    """A substream is a value of Philox's counter (Salmon et al. 2011): the run, the method, and
    the number of its call. `own` serves only code that goes round the methods."""

    def __new__(cls, own: np.random.BitGenerator, key: list[int] | None = None) -> Self:
        # Without a key this is `type(rng)(bit_generator)`, which asks for an ordinary generator.
        return super().__new__(cls) if key else Generator(own)  # type: ignore[return-value]

    def __init__(self, own: np.random.BitGenerator, key: list[int]) -> None:
        super().__init__(own)
        self.used = False
        self._philox = np.random.Philox(_NO_SEED)
        self._inner, self._lock = Generator(self._philox), threading.RLock()
        self._counter = [0, 0, 0, 0]
        self._state: Any = {
            "bit_generator": "Philox",
            "state": {"counter": self._counter, "key": key},
            "buffer": [0] * 4,
            "buffer_pos": 4,
            "has_uint32": 0,
            "uinteger": 0,
        }
        self._calls: dict[int, int] = {}
        self._plain: Generator | None = None
        self.runs = 1  # that the call of the mechanism makes

    def start(self, run: int) -> None:
        self._counter[3], self._calls, self._plain = run, {}, None

    def _as_plain(self) -> Generator:
        """Code that copies or rewinds a generator gets an ordinary one for the rest of its run."""
        with self._lock:
            if self._plain is None:
                self._plain = np.random.default_rng(self.integers(2**63, size=2))
            return self._plain

    @property
    def bit_generator(self) -> np.random.BitGenerator:
        return self._as_plain().bit_generator

    _bit_generator = bit_generator  # SciPy spawns from this one

    def spawn(self, n_children: int) -> list[Generator]:
        return self._as_plain().spawn(n_children)

    def __reduce__(self) -> Any:
        return self._as_plain().__reduce__()


class CommonBatchGenerator(CommonGenerator):
    """For a call that makes many runs. A bound needs the pairs to be independent, so a run must
    share numbers only with its partner. Draws of shapes that would break this get other numbers."""

    def __init__(self, own: np.random.BitGenerator, key: list[int]) -> None:
        super().__init__(own, key)
        self._bulk = Generator(np.random.SFC64(_NO_SEED))

    def _layout(self, shape: Any) -> tuple[int, ...]:
        """What decides the run that each number goes to. A longer first axis only adds numbers."""
        try:
            lengths = tuple(map(int, shape if np.iterable(shape) else [shape]))
        except (TypeError, ValueError, OverflowError):  # NumPy will say what is wrong
            return ()
        return (0, *lengths[1:]) if self.runs in lengths else lengths


def _for_one_run(number: int, method: _Method) -> _Method:
    @functools.wraps(method)
    def drawing(self: CommonGenerator, /, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:  # or two threads could start the same substream
            if self._plain is not None:
                return method(self._plain, *arguments, **keywords)
            counter, calls, self.used = self._counter, self._calls, True
            counter[1] = calls[number] = calls.get(number, 0) + 1
            counter[2] = number
            self._philox.state = self._state
            return method(self._inner, *arguments, **keywords)

    return drawing


def _for_a_batch(number: int, method: _Method) -> _Method:
    name = method.__name__
    at = next((at for at, names in _SIZE_AT.items() if name in names.split()), 2)
    for_one_run = _for_one_run(number, method)

    @functools.wraps(method)
    def drawing(self: CommonBatchGenerator, /, *arguments: Any, **keywords: Any) -> Any:
        size = arguments[at] if len(arguments) > at else keywords.get("size")
        shapes = [] if size is None else [size]
        if size is None or name in _OF_VECTORS:
            shapes += filter(None, map(_shape, (*arguments, *keywords.values())))
        with self._lock:
            if not shapes or self._plain is not None:
                return for_one_run(self, *arguments, **keywords)
            counter, calls, self.used = self._counter, self._calls, True
            counter[1] = calls[number] = calls.get(number, 0) + 1
            counter[2] = number + len(_METHODS) * (hash(tuple(map(self._layout, shapes))) % 2**56)
            self._philox.state = self._state
            # Philox only seeds a generator that is twice as fast.
            self._bulk.bit_generator.state = {
                "bit_generator": "SFC64",
                "state": {"state": self._philox.random_raw(4)},
                "has_uint32": 0,
                "uinteger": 0,
            }
            return method(self._bulk, *arguments, **keywords)

    return drawing


def _shape(argument: Any) -> Any:
    return (len(argument),) if type(argument) in (list, tuple) else getattr(argument, "shape", ())


for _number, _name in enumerate(_METHODS):
    setattr(CommonGenerator, _name, _for_one_run(_number, getattr(Generator, _name)))
    setattr(CommonBatchGenerator, _name, _for_a_batch(_number, getattr(Generator, _name)))
