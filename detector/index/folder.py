"""The folder of Milvus Lite, which only one process can hold."""

import shutil
import uuid
from pathlib import Path

from filelock import FileLock, Timeout


class LiteFolder:
    """Holds the shared folder if it is free, otherwise a private one that is removed on release."""

    def __init__(self, shared: Path, private: bool = False) -> None:
        shared.parent.mkdir(parents=True, exist_ok=True)
        for stray in shared.parent.glob(f"{shared.name}-private-*.lock"):  # Left by processes that were killed.
            if lock := _try_lock(stray):
                _remove(stray.with_suffix(""), lock)
        self.path = shared
        lock = None if private else _try_lock(Path(f"{shared}.lock"))
        self.is_private = lock is None
        while lock is None:
            self.path = Path(f"{shared}-private-{uuid.uuid4().hex[:12]}")
            lock = _try_lock(Path(f"{self.path}.lock"))
        self._lock = lock

    @property
    def _database(self) -> Path:
        return self.path / "cases.db"

    @property
    def exists(self) -> bool:
        return self._database.is_dir()

    def start(self) -> str:
        """Starts Milvus Lite in this process, on loopback, and returns its address."""
        from milvus_lite.server_manager import server_manager_instance

        self.path.mkdir(parents=True, exist_ok=True)
        if uri := server_manager_instance.start_and_get_uri(str(self._database)):
            return str(uri)
        raise OSError(f"Milvus Lite can't open {self._database}")

    def wipe(self) -> None:
        self._stop()
        shutil.rmtree(self._database, ignore_errors=True)

    def release(self) -> None:
        self._stop()
        if self.is_private:
            _remove(self.path, self._lock)
        else:
            self._lock.release()

    def _stop(self) -> None:
        from milvus_lite.server_manager import server_manager_instance

        server_manager_instance.release_server(str(self._database))


def _try_lock(path: Path) -> FileLock | None:
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    Path(lock.lock_file).unlink(missing_ok=True)
    lock.release()
