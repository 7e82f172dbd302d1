"""`make bench`: each figure is a ratio to a baseline in the same run. docs/performance.md has the method."""
