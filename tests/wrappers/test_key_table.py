"""The table of keys, as it grows, shrinks and meets equal hashes."""

import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from ewp import MemoryLocker

# -1 and -2 have one hash, as have numbers that are a modulus apart.
KEYS = st.one_of(
    st.integers(-2, 40),
    st.integers(0, 40).map(lambda number: number << 20),
    st.integers(0, 3).map(lambda number: number * sys.hash_info.modulus),
)


@given(st.lists(KEYS, max_size=150), st.integers(0, 600), st.sampled_from([1, -1]))
@settings(max_examples=60)
def test_a_table_holds_exactly_the_keys_that_are_taken(toggles, crowd, order):
    locker, leases = MemoryLocker(), {}
    others = [number + 0.5 for number in range(crowd)]
    for key in [*others, *toggles, *others[::order], *toggles[::2]]:
        lease = locker.try_acquire(key)
        assert (lease is None) == (key in leases)
        if lease is None:
            leases.pop(key).release()
        else:
            leases[key] = lease
        assert len(locker) == len(leases)
    assert all(locker.try_acquire(key) is None for key in leases)


def test_a_table_that_is_dropped_lets_go_of_its_keys():
    keys = [(number * sys.hash_info.modulus, number % 2) for number in range(100)]
    before = list(map(sys.getrefcount, keys))
    locker = MemoryLocker()
    assert None not in map(locker.try_acquire, keys)
    del locker
    assert list(map(sys.getrefcount, keys)) == before
