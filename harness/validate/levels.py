"""Which of an operator's conformance tests the quick level takes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from .suite import ConformanceTest, OperatorTests

_ON_THE_DEVICE = 3
_SMALL = 64 << 10
# A test's name has its types, as in conv2d_1x1_1x8x8x3_i8xi8_acci32_st11 or cast_5x7_i16_outi8.
_TYPES = re.compile(r"(?<=_)(?:out|acc)?(?:[iu]\d+|b)(?:x[iu]\d+)*(?=_|$)")


def quick_tests(
    tests: OperatorTests, profile: str, reaches_device: Callable[[ConformanceTest], bool]
) -> Iterator[str]:
    """For each combination of types, the smallest tests, until enough of them have reached the device.

    The compiler refuses some. One that is not small is taken only while none has reached it.
    """
    by_types: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in sorted(tests.names(profile), key=lambda name: (tests.size_of(name), name)):
        by_types[types_of(name)].append(name)
    for names in by_types.values():
        reached = 0
        for name in names:
            if reached >= (_ON_THE_DEVICE if tests.size_of(name) <= _SMALL else 1):
                break
            reached += reaches_device(tests[name])
            yield name


def types_of(test: str) -> tuple[str, ...]:
    return tuple(_TYPES.findall(test))
