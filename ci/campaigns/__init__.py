"""Long runs, of which the test suite keeps a slice."""
