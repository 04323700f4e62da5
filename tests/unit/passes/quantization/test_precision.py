import random
from fnmatch import fnmatchcase

import pytest

from hilt.passes.base.errors import ConfigError
from hilt.passes.quantization.precision import in_16_bits, require_matches

NAMES = ["stem", "body.0", "body.1", "body.10", "head[0]"]


@pytest.mark.parametrize(
    ("activations", "wide"),
    [
        ({"body.1": "int16"}, {"body.1"}),
        ({"body.1*": "int16"}, {"body.1", "body.10"}),
        ({"head[0]": "int16", "bod?.*": "int16"}, {"head[0]"}),
        ({"body.*": "int8", "*": "int16", "body.0": "int16"}, {"stem", "body.0", "head[0]"}),
        ({"body.1*": "int16", "body.1": "int8"}, {"body.10"}),
        ({"s*": "int8", "*m": "int16"}, {"stem"}),
    ],
)
def test_the_most_exact_pattern_counts_in_any_order(activations, wide):
    assert in_16_bits(activations, NAMES) == in_16_bits(dict(reversed(activations.items())), NAMES) == wide


def test_stars_match_as_in_a_shell():
    rng = random.Random(0)
    names = ["".join(rng.choices("ab.", k=rng.randrange(7))) for _ in range(100)]
    for _ in range(300):
        pattern = "".join(rng.choices("ab.**", k=rng.randrange(1, 7)))
        assert in_16_bits({pattern: "int16"}, names) == {name for name in names if fnmatchcase(name, pattern)}
    assert in_16_bits({"*a" * 50 + "b": "int16"}, ["a" * 500]) == set()


@pytest.mark.parametrize(
    ("key", "cure"),
    [("boddy.1", "the nearest names are 'body.1', "), ("Stem*", "are 'stem'"), ("body", r"write 'body\.\*'")],
)
def test_a_pattern_without_a_match_is_told_the_nearest_names(key, cure):
    with pytest.raises(ConfigError, match=f"matches no layer of net; .*{cure}"):
        require_matches({"stem": "int16", key: "int8"}, NAMES, "net")
