"""What reading HTML costs, on input that a parser might scan again and again."""

import time

from stream.formats.markup import MAX_TAGS, read_html


def seconds(tags):
    started = time.process_time()
    read_html("<a " * tags)
    return time.process_time() - started


def unclosed_tags(bench):
    seconds(1)  # So that neither figure has the set-up.
    return {"read ms": 1000 * seconds(MAX_TAGS), "refused ms": 1000 * seconds(50_000)}
