from generators import operator_table


def test_the_page_says_what_the_runs_show():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run ci/operators"
