"""The PatMD method, a stage a module."""
