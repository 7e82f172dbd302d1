"""What people operate: the command line, settings, wiring and evaluation."""
