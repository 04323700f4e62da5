"""Lanes read ahead of one that stalls, but only so far."""

import threading

from hilt.harness.evaluate.spread import Spread
from hilt.passes.base.lanes import giving_way


def test_results_keep_their_order_and_large_items_are_not_hoarded(monkeypatch):
    monkeypatch.setattr("hilt.harness.evaluate.spread.ALONE_S", 0)
    read, taken, overtaken = [], [], threading.Event()

    def job(item, lane):
        if item == 1:
            with giving_way():
                assert overtaken.wait(60)
        elif item == 8:
            overtaken.set()
        return item * item

    def take(item, result):
        assert len(read) - item <= 8
        taken.append(result)

    with Spread("own", "ab", item_bytes=2 << 20) as spread:
        spread.run((read.append(n) or n for n in range(40)), job, take)
    assert taken == [n * n for n in range(40)]
