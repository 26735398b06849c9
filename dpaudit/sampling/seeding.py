"""The random numbers of a chunk: its own, or those that it has in common with other inputs.

Two runs are paired if they get the same numbers. That must not change how a mechanism behaves on
either input, so within one run every number is fresh, as it would be from any generator.
"""

import contextlib
import functools
import hashlib
import os
import random
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

RNG, URANDOM = "rng", "os.urandom"


class _Global(NamedTuple):
    """A generator that belongs to the whole process."""

    seed: Callable[[bytes], object]  # from 16 bytes: with 4, seeds would collide in one audit
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    draw: Callable[[], float]


_NUMPY = _Global(
    lambda seed: np.random.seed(np.frombuffer(seed, np.uint32)),
    lambda: np.random.get_state(legacy=False),
    np.random.set_state,
    np.random.random,
)
_RANDOM = _Global(random.seed, random.getstate, random.setstate, random.random)


def _globals() -> dict[str, _Global]:
    found = {"numpy.random": _NUMPY, "random": _RANDOM}
    if generator := getattr(torch := sys.modules.get("torch"), "default_generator", None):
        found["torch"] = _Global(
            lambda seed: generator.manual_seed(int.from_bytes(seed[:8])),
            generator.get_state,
            generator.set_state,
            lambda: torch.rand((), dtype=torch.float64, device="cpu").item(),  # type: ignore[union-attr]
        )
    return found


class CommonGenerator(np.random.Generator):
    """Starts each call on a substream of its own, so that paired runs stay together even where one
    draws more numbers, as in `rng.random(len(data))`.

    A substream is Philox's counter (Salmon et al. 2011): the run, the method, and its call.
    """

    def __init__(self, key: list[int]) -> None:
        self._philox = np.random.Philox(0)
        super().__init__(self._philox)
        self.used = False
        self._run, self._calls = 0, dict[int, int]()
        self._counter = [0, 0, 0, 0]
        self._state: Any = dict(self._philox.state, buffer=[0] * 4)
        self._state["state"] = {"counter": self._counter, "key": key}
        self._plain: np.random.Generator | None = None

    def start(self, run: int) -> None:
        self._counter[3], self._calls, self._plain = run, {}, None

    def _as_plain(self) -> np.random.Generator:
        """Code that copies or rewinds a generator gets an ordinary one for the rest of its run."""
        if self._plain is None:
            self._plain = np.random.default_rng(self.integers(2**63, size=2))
        return self._plain

    @property
    def bit_generator(self) -> np.random.BitGenerator:
        return self._as_plain().bit_generator

    def spawn(self, n_children: int) -> list[np.random.Generator]:
        return self._as_plain().spawn(n_children)

    def __reduce__(self) -> Any:
        return self._as_plain().__reduce__()


def _on_substreams(number: int, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def drawing(self: CommonGenerator, /, *arguments: Any, **keywords: Any) -> Any:
        if self._plain is not None:
            return method(self._plain, *arguments, **keywords)
        counter, self.used = self._counter, True
        counter[1] = self._calls[number] = self._calls.get(number, 0) + 1
        counter[2] = number
        self._philox.state = self._state
        return method(self, *arguments, **keywords)

    return drawing


for _number, _name in enumerate(sorted(set(dir(np.random.Generator)) - {*vars(CommonGenerator)})):
    if not _name.startswith("_"):
        setattr(CommonGenerator, _name, _on_substreams(_number, getattr(CommonGenerator, _name)))


class Randomness:
    """What the calls of one chunk draw from. `start` comes before each run, or each batch."""

    def __init__(self, seed: tuple[int, ...]) -> None:
        self._globals = _globals()
        own, *others = _sequence(seed).spawn(1 + len(self._globals))
        self._seeds = dict(zip(self._globals, map(_bytes, others), strict=False))
        self.rng = np.random.default_rng(own)
        self._unused = self.rng.bit_generator.state
        self.start: Callable[[int], None] | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Seeds the global generators from unrelated streams, and restores them."""
        saved = [(each, each.get_state()) for each in self._globals.values()]
        try:
            for name, each in self._globals.items():
                each.seed(self._seeds[name])
            yield
        finally:
            for each, state in saved:
                each.set_state(state)

    def drawn_from(self) -> list[str] | None:
        """The generators that the calls have used, or None if that cannot be told."""
        used = [RNG] * (self.rng.bit_generator.state != self._unused)
        return used + [name for name in self._globals if self._has_moved(name)]

    def _has_moved(self, name: str) -> bool:
        generator = self._globals[name]
        now = generator.draw()
        generator.seed(self._seeds[name])
        return generator.draw() != now


class CommonRandomness(Randomness):
    """Run i gets the same numbers wherever `common` is the same, from `rng` and the generators that
    are named in `shared`. Any other goes on with the chunk's own stream, and so is not paired."""

    def __init__(
        self, seed: tuple[int, ...], common: tuple[int, ...], shared: Collection[str]
    ) -> None:
        super().__init__(seed)
        self._key = _bytes(_sequence(common))
        self.rng = self._common = CommonGenerator(np.frombuffer(self._key, np.uint64).tolist())
        self._shared = {name: self._globals[name] for name in shared if name in self._globals}
        self._seeds_urandom = URANDOM in shared
        self._run = self._urandom_calls = 0
        self.start = self._start if shared else self._common.start

    def _start(self, run: int) -> None:
        self._common.start(run)
        self._run, self._urandom_calls = run, 0
        for name, generator in self._shared.items():
            generator.seed(self._digest(name, 16))

    def _digest(self, purpose: object, size: int) -> bytes:
        return hashlib.shake_128(self._key + f"{self._run} {purpose}".encode()).digest(size)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with super().installed(), self._as_urandom() if self._seeds_urandom else _nothing:
            yield

    @contextlib.contextmanager
    def _as_urandom(self) -> Iterator[None]:
        """`secrets` and unseeded generators draw from it too. Only for dpaudit's own workers."""
        real, caller = os.urandom, [(os.getpid(), threading.get_ident())]

        def urandom(size: int, /) -> bytes:
            # A forked child would repeat its siblings, and an identifier must stay unique.
            ours = (os.getpid(), threading.get_ident()) in caller
            if not ours or sys._getframe(1).f_globals.get("__name__") == "uuid":
                return real(size)
            self._urandom_calls += 1
            return self._digest(self._urandom_calls, size)

        os.urandom = random._urandom = urandom  # type: ignore[attr-defined]
        try:
            yield
        finally:
            os.urandom = random._urandom = real  # type: ignore[attr-defined]
            caller.clear()  # for a module that imported the name meanwhile

    def drawn_from(self) -> list[str] | None:
        if self._shared:  # their state shows only the last run
            return None
        return [RNG] * self._common.used + list(filter(self._has_moved, self._globals))


_nothing = contextlib.nullcontext()


def _sequence(seed: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed[0], spawn_key=seed[1:])


def _bytes(sequence: np.random.SeedSequence) -> bytes:
    return sequence.generate_state(4).tobytes()
