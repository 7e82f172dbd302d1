"""How long the `patmd` command takes to start."""

import os

from tests.support.platform import Installation


def show_help(bench):
    patmd = Installation(bench.folder())
    patmd.run("--help")  # So that its bytecode is cached.
    before = os.times().children_user
    patmd.run("--help")
    return {"processor s": os.times().children_user - before}
