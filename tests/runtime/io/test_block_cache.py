import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tapewatch.runtime as tw
from tapewatch.runtime.io import BlockCache

HITS, MISSES, EVICTIONS = (f"/tapewatch/file/cache_{name}" for name in ("hits", "misses", "evictions"))


class Remote:
    def __init__(self, data=bytes(range(30))):
        self.data, self.fetches = data, []

    def __call__(self, offset, n):
        self.fetches.append((offset, n))
        return self.data[offset : offset + n]


def test_random_reads_give_the_file_and_stay_within_capacity():
    dice = random.Random(0)
    cache, remotes = (
        BlockCache("x", 7, 40),
        {name: Remote(dice.randbytes(dice.choice([49, 53]))) for name in "abc"},
    )
    for _ in range(2000):
        name, offset, n = dice.choice("abc"), dice.randrange(70), dice.randrange(45)
        assert cache.read(name, 1, offset, n, remotes[name]) == remotes[name].data[offset : offset + n]
        assert 0 <= cache.size <= 40


def test_blocks_are_aligned_and_fetched_once(metrics):
    cache, remote = BlockCache("x", 8, 64), Remote()
    cache.read("f", 1, 6, 4, remote)
    cache.read("f", 1, 9, 50, remote)
    assert remote.fetches == [(0, 8), (8, 8), (16, 8), (24, 8)]
    assert (metrics.delta(HITS, scheme="x"), metrics.delta(MISSES, scheme="x"), cache.size) == (1, 4, 30)


@pytest.mark.parametrize(("block_size", "max_bytes"), [(0, 64), (8, 0), (4, 9), (32, 16)])
def test_what_cannot_be_kept_is_fetched_as_asked(block_size, max_bytes):
    cache, remote = BlockCache("x", block_size, max_bytes), Remote()
    assert cache.read("f", 1, 3, 10, remote) == remote.data[3:13]
    assert cache.read("f", 1, 3, 0, remote) == b""
    assert (remote.fetches, cache.size) == ([(3, 10)], 0)


def test_the_least_recently_used_block_goes_first(metrics):
    cache, remote = BlockCache("x", 8, 16), Remote()
    for offset in 0, 8, 0, 16, 0, 8:
        cache.read("f", 1, offset, 1, remote)
    assert [offset for offset, _ in remote.fetches] == [0, 8, 16, 8]
    metrics.assert_delta(EVICTIONS, 2, scheme="x", reason="capacity")


def test_a_new_signature_drops_the_whole_file(metrics):
    cache = BlockCache("x", 8, 64)
    cache.read("f", 1, 0, 16, Remote())
    assert cache.read("f", 2, 0, 3, Remote(b"new")) == b"new"
    assert (cache.size, metrics.delta(EVICTIONS, reason="changed")) == (3, 2)


def test_stale_files_are_dropped_whether_or_not_they_are_read(metrics):
    now = [0]
    cache, remote = BlockCache("x", 8, 64, max_staleness=5, clock=lambda: now[0]), Remote()
    for now[0], name, offset in (0, "f", 0), (0, "other", 0), (5, "f", 0), (5, "f", 8):
        cache.read(name, 1, offset, 1, remote)
    assert len(remote.fetches) == 3
    now[0] = 5.5
    cache.read("f", 1, 0, 1, remote)
    assert (len(remote.fetches), cache.size, metrics.delta(EVICTIONS, reason="stale")) == (4, 16, 2)
    now[0] = 6
    cache.read("f", 1, 0, 1, remote)
    assert (len(remote.fetches), cache.size, metrics.delta(EVICTIONS, reason="stale")) == (4, 8, 3)


@pytest.mark.parametrize("first_fails", [False, True])
def test_concurrent_readers_share_a_fetch_but_not_its_failure(first_fails):
    lookups, remote = threading.Semaphore(0), Remote()

    class Signature:
        def __ne__(self, other):
            lookups.release()
            return False

    def fetch(offset, n):
        data = remote(offset, n)
        if len(remote.fetches) == 1:
            assert all(lookups.acquire(timeout=20) for _ in range(3))
            if first_fails:
                raise tw.errors.UnavailableError("down")
        return data

    cache = BlockCache("x", 8, 64)
    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(cache.read, "f", Signature(), 0, 4, fetch) for _ in range(4)]
    assert [read.result() for read in reads if not read.exception()] == [b"\0\1\2\3"] * (4 - first_fails)
    assert len(remote.fetches) == 1 + first_fails


def test_a_block_fetched_while_its_file_is_forgotten_is_not_kept():
    cache = BlockCache("x", 8, 64)
    assert cache.read("f", 1, 0, 3, lambda *_: cache.forget("f") or b"old") == b"old"
    assert cache.read("f", 1, 0, 3, Remote(b"new")) == b"new"


def test_a_file_that_shrank_is_an_internal_error():
    cache = BlockCache("x", 8, 64)
    cache.read("f", 1, 16, 1, Remote())
    with pytest.raises(tw.errors.InternalError):
        cache.read("f", 1, 0, 1, Remote(b"abc"))
    assert cache.read("f", 1, 0, 9, Remote(b"abc")) == b"abc"


@pytest.mark.parametrize("option", [{"block_size": -1}, {"max_bytes": 1.5}, {"max_staleness": float("nan")}])
def test_bad_settings_are_refused(option):
    with pytest.raises(tw.errors.InvalidArgumentError, match=next(iter(option))):
        BlockCache("x", **option)
