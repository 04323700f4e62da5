"""Seeded damage to a file's bytes."""

import random
import struct


def mutants(data, count):
    rng = random.Random(0)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.choice([1, 1, 2, 8])):
            at = rng.randrange(len(data) - 4)
            if rng.random() < 0.5:
                changed[at] = rng.randrange(256)
            else:
                struct.pack_into(
                    "<I",
                    changed,
                    at & ~3,
                    rng.choice([0, 1, 2, 7, 2**16, 2**28, 2**31 - 1, 2**31, 2**32 - 1]),
                )
        yield changed
