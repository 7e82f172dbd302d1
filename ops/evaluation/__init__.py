"""`patmd eval` and `patmd replay`: one engine and one report."""
