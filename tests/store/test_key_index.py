import numpy as np
import pytest

from store.write.key_index import NO_ROW, KeyIndex


@pytest.mark.parametrize("home_slots", [7, 1 << 40])  # with few, nearly every key collides
def test_it_agrees_with_a_dictionary_through_growth_and_removal(home_slots):
    random = np.random.default_rng(home_slots)
    universe = random.integers(0, 1 << 63, (600 if home_slots == 7 else 9000, 2), np.uint64)
    universe[:, 0] %= np.uint64(home_slots)
    index, expected = KeyIndex(), np.full(len(universe), NO_ROW)
    for step in range(40):
        picked = random.integers(0, len(universe), random.choice([0, 1, 50, 3000]))
        entries = index.locate(universe[picked], add=True)
        assert len(set(entries.tolist())) == len(set(picked.tolist()))
        if step % 3 == 2:
            assert (index.remove(entries) == expected[picked]).all()
            expected[picked] = NO_ROW
        else:
            index.row_ids[entries] = expected[picked] = picked + step
        assert (index.row_ids[index.locate(universe, add=False)] == expected).all()
        assert len(index.live_entries()) == (expected != NO_ROW).sum()


def test_keys_that_come_and_go_leave_no_entries_behind():
    random, index = np.random.default_rng(0), KeyIndex()
    for _ in range(100):
        index.remove(index.locate(random.integers(0, 1 << 63, (1000, 2), np.uint64), add=True))
    assert len(index.row_ids) < 10_000
