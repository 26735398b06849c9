"""The workers that an executor's process keeps between tasks."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from dpaudit.errors import Fault
from dpaudit.sampling.pool import executors


@pytest.fixture
def cache(monkeypatch):
    monkeypatch.setattr(executors, "_new_worker", Mock)
    monkeypatch.setattr(executors, "_caches", {})
    yield (cache := executors._cache())
    cache.stop(cache.tokens)


def test_a_worker_serves_one_task_at_a_time_and_one_audit(cache):
    first, second = cache.acquire("a"), cache.acquire("a")
    cache.release(first)
    assert second is not first
    assert cache.acquire("b") not in (first, second)
    assert cache.acquire("a") is first


def test_the_end_of_an_audit_stops_its_workers_and_no_others(cache):
    idle, busy, other = map(cache.acquire, "aab")
    cache.release(idle)
    executors.end_audit(None, "a")
    assert [worker.close.call_count for worker in (idle, busy, other)] == [1, 1, 0]
    with pytest.raises(Fault, match="ended"):
        cache.acquire("a")


def test_only_a_worker_that_stays_idle_expires(cache, monkeypatch):
    expiries = []
    timer = lambda _, expire: expiries.append(expire) or Mock()  # noqa: E731
    monkeypatch.setattr(executors, "threading", SimpleNamespace(Timer=timer))
    cache.release(worker := cache.acquire("a"))
    cache.release(cache.acquire("a"))
    expiries[0]()  # fires though it was cancelled
    assert not worker.close.called
    expiries[1]()
    assert worker.close.called and cache.acquire("a") is not worker
