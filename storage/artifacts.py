"""Files named by their SHA-256: written whole, then committed, and checked on every read."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, NewType

from nightmill.storage.errors import DataError, NightmillError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from numpy.typing import NDArray

# "sha256:" and 64 hex digits. `gc` finds references in the database by this pattern, so one
# that is kept only inside another artifact does not count.
Artifact = NewType("Artifact", str)
REFERENCE = re.compile(r"sha256:[0-9a-f]{64}")
_BLOCK = 1 << 22


class Artifacts:
    def __init__(self, url: str) -> None:
        self._url = url

    @cached_property
    def _location(self) -> tuple[Any, str]:
        import fsspec

        filesystem, root = fsspec.url_to_fs(self._url, use_listings_cache=False)
        return filesystem, root

    def _path(self, artifact: Artifact) -> str:
        if not REFERENCE.fullmatch(artifact):
            raise DataError(f"{artifact!r} is not an artifact reference.")
        return f"{self._location[1]}/{artifact[7:9]}/{artifact[7:]}"

    def put_file(self, source: IO[bytes]) -> Artifact:
        """Always writes, which mends a damaged copy and makes the artifact young for `gc`."""
        filesystem, root = self._location
        draft = f"{root}/drafts/{uuid.uuid4().hex}"
        digest = hashlib.sha256()
        is_local = "file" in filesystem.protocol
        try:
            if is_local:
                filesystem.makedirs(f"{root}/drafts", exist_ok=True)
            with filesystem.open(draft, "wb") as out:
                while block := source.read(_BLOCK):
                    digest.update(block)
                    out.write(block)
                if is_local:
                    out.flush()
                    os.fsync(out.fileno())
            artifact = Artifact(f"sha256:{digest.hexdigest()}")
            path = self._path(artifact)
            if is_local:
                _rename_durably(draft, path)
            else:
                filesystem.mv(draft, path)
        except OSError as error:
            with suppress(OSError):
                filesystem.rm_file(draft)
            raise NightmillError(f"Cannot write to the artifact store: {error}") from error
        return artifact

    @contextmanager
    def open(self, artifact: Artifact) -> Iterator[IO[bytes]]:
        """A checked, seekable local file, for artifacts too large to hold in memory."""
        with self._open(artifact) as stored:
            if "file" in self._location[0].protocol:
                with open(stored.name, "rb") as local:
                    yield _checked(artifact, local)
            else:
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stored, copy, _BLOCK)
                    yield _checked(artifact, copy)

    def _open(self, artifact: Artifact) -> Any:
        try:
            return self._location[0].open(self._path(artifact), "rb")
        except FileNotFoundError:
            raise _lost(artifact, "missing") from None

    def put_bytes(self, data: bytes) -> Artifact:
        return self.put_file(io.BytesIO(data))

    def get_bytes(self, artifact: Artifact) -> bytes:
        with self._open(artifact) as stored:
            data: bytes = stored.read()
        _checked(artifact, io.BytesIO(data))
        return data

    def put_json(self, value: Any) -> Artifact:
        return self.put_bytes(json.dumps(value, ensure_ascii=False).encode())

    def get_json(self, artifact: Artifact) -> Any:
        return json.loads(self.get_bytes(artifact))

    def put_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Artifact:
        import numpy as np
        from safetensors.numpy import save

        return self.put_bytes(save({k: np.asarray(v, order="C") for k, v in arrays.items()}))

    def get_arrays(self, artifact: Artifact) -> dict[str, NDArray[Any]]:
        from safetensors.numpy import load

        return dict(sorted(load(self.get_bytes(artifact)).items()))

    def put_frame(self, frame: pd.DataFrame | pa.Table) -> Artifact:
        import pyarrow as pa
        import pyarrow.parquet as pq

        if not isinstance(frame, pa.Table):
            frame = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        out = io.BytesIO()
        pq.write_table(frame.replace_schema_metadata(), out)
        return self.put_bytes(out.getvalue())

    def get_arrow(self, artifact: Artifact) -> pa.Table:
        import pyarrow as pa
        import pyarrow.parquet as pq

        return pq.ParquetFile(pa.BufferReader(self.get_bytes(artifact))).read(use_threads=False)

    def get_frame(self, artifact: Artifact) -> pd.DataFrame:
        return self.get_arrow(artifact).to_pandas(use_threads=False)

    def remove_except(self, keep: set[str], before: float, dry_run: bool) -> tuple[int, int]:
        """Removes other artifacts and drafts written before a time; gives their count and bytes."""
        filesystem, root = self._location
        count = size = 0
        for path, info in filesystem.find(root, detail=True).items():
            ours = re.search(r"/(?:drafts/[0-9a-f]{32}|[0-9a-f]{2}/([0-9a-f]{64}))$", path)
            if not ours or f"sha256:{ours[1]}" in keep:
                continue
            with suppress(FileNotFoundError):
                if filesystem.modified(path).timestamp() < before:
                    if not dry_run:
                        filesystem.rm_file(path)
                    count, size = count + 1, size + info["size"]
        return count, size


def _rename_durably(draft: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.replace(draft, path)
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _checked(artifact: Artifact, file: Any) -> Any:
    file.seek(0)
    if hashlib.file_digest(file, "sha256").hexdigest() != artifact[7:]:
        raise _lost(artifact, "damaged")
    file.seek(0)
    return file


def _lost(artifact: Artifact, how: str) -> DataError:
    return DataError(
        f"Artifact {artifact} is {how}. `retry` computes it again; if it was an input file or "
        "a registered model, submit or train again."
    )
