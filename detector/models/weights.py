"""Getting a chat model's files, and saying plainly beforehand if the disk or the memory is too small for them."""

import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import psutil
from tqdm import tqdm

from detector.errors import Unavailable
from detector.telemetry import logger

log = logger(__name__)

_GB = 10**9
_WEIGHTS, _LIST_OF_WEIGHTS = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]
_TO_WORK_IN = 1.5 * _GB  # For the prompts' states, beside the weights.
_CGROUP = Path("/sys/fs/cgroup")
_INSTEAD = "or set judge.url to a model server"


def folder_of(name: str, closing: threading.Event) -> Path:
    """Downloads the model unless it is whole in the cache, so it needs the network once. Raises Unavailable."""
    if Path(name).is_dir():
        return Path(name)
    with suppress(FileNotFoundError):
        cached = Path(huggingface_hub.snapshot_download(name, local_files_only=True))
        if _is_whole(cached):
            return cached
    # The weights come last, so that with them all is there.
    folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*"))
    files = [huggingface_hub.hf_hub_download(name, file, dry_run=True) for file in _weight_files(folder)]
    wanted = [file for file in files if file.will_download]
    size, free = sum(file.file_size for file in wanted), shutil.disk_usage(folder).free
    if size > free:
        raise Unavailable(
            f"{name} needs {size / _GB:.1f} GB of disk, and {huggingface_hub.constants.HF_HUB_CACHE} has "
            f"{free / _GB:.1f} GB free: free some, set HF_HOME to a folder on another disk, {_INSTEAD}"
        )
    progress = _progress(name, size, closing)
    for file in wanted:
        huggingface_hub.hf_hub_download(name, file.filename, tqdm_class=progress)
    return folder


def require_memory(name: str, parameters: int) -> None:
    """For a model on the processor, at a byte a parameter. Raises Unavailable, where the system would only kill."""
    needed, free = parameters + min(parameters, _TO_WORK_IN), _free_memory()
    if needed > free:
        raise Unavailable(
            f"{name} needs {needed / _GB:.1f} GB of memory, and {free / _GB:.1f} GB is free: "
            f"close other programs or raise the container's limit, {_INSTEAD}"
        )


def _weight_files(folder: Path) -> list[str]:
    if not (folder / _LIST_OF_WEIGHTS).exists():
        return [_WEIGHTS]
    return sorted(set(json.loads((folder / _LIST_OF_WEIGHTS).read_bytes())["weight_map"].values()))


def _is_whole(folder: Path) -> bool:
    return all((folder / file).exists() for file in _weight_files(folder))


def _progress(name: str, total: int, closing: threading.Event) -> type:
    """A line of the log for each twentieth, which suits a terminal and a worker's JSON alike."""
    done, told = 0, -1

    class Progress(tqdm):  # type: ignore[misc]
        def __init__(self, *_: Any, initial: int = 0, **__: Any) -> None:
            super().__init__(disable=True)
            self.update(initial)

        def update(self, count: int = 1) -> None:
            nonlocal done, told
            if closing.is_set():  # Ctrl-C mustn't wait for gigabytes.
                raise Unavailable(f"the download of {name} was stopped")
            done += count
            if (twentieths := 20 * done // max(total, 1)) > told:
                told = twentieths
                log.info("downloading", model=name, done=f"{done / _GB:.1f} of {total / _GB:.1f} GB")

    return Progress


def _free_memory() -> int:
    """In a container, the machine's figure says nothing of the limit."""
    free = int(psutil.virtual_memory().available)
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        own = psutil.Process().memory_info()
        return min(free, int((_CGROUP / "memory.max").read_text()) - int(own.rss - own.shared))
    return free
