"""`hilt validate`: the zoo and Arm's TOSA conformance tests on one target, with a report to send back."""
