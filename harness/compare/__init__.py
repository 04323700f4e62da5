"""From a run to its verdict. `verdict.py` lists the comparisons, and `answers.py` finds what they need."""
