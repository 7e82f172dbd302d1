"""`make bench`: every timing, most of them against a baseline in the same run. docs/performance.md has the method."""
