"""From a path to its parts: folders, standard input and compression, then each file's format by its content."""

import bz2
import gzip
import lzma
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from steelyard.core.errors import InputError
from steelyard.core.reading import limits
from steelyard.core.reading.formats.delimited import read_delimited
from steelyard.core.reading.formats.excel import note_uncalculated, read_excel
from steelyard.core.reading.formats.json_text import read_json
from steelyard.core.reading.formats.parquet import read_parquet
from steelyard.core.reading.formats.parts import Entry, Part, decoded_columns
from steelyard.core.reading.formats.text import TextFile
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions

if sys.version_info >= (3, 14):
    import zipfile

    from compression import zstd
else:
    from backports import zstd
    from backports.zstd import zipfile

_TABLES = (".csv", ".tsv", ".tab")
_JSON = (".json", ".jsonl", ".ndjson")
_PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_DATA = (*_TABLES, *_JSON, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".eval", ".zip")
_DAMAGED = (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}


def file_parts(given: str, options: ReadOptions, notes: Notes) -> tuple[str, list[Part]]:
    opener = _Opener(options, notes)
    name = "standard input" if given == "-" else given
    try:
        if given == "-":
            if sys.stdin.isatty():
                raise InputError("'-' reads standard input, but nothing is piped in. Give a file's path instead.")
            return name, opener.parts(name, opener.copy(sys.stdin.buffer))
        path = Path(given).expanduser()
        if not given or not path.exists():
            raise _no_such_file(given, path)
        if path.is_dir():
            inside = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
            files = [path / file for file in opener.data_files(name, inside)]
            return name, [part for file in files for part in opener.parts(str(file), file)]
        if not path.is_file():  # a pipe, which can be read only once
            with path.open("rb") as pipe:
                path = opener.copy(pipe)
        return name, opener.parts(name, path)
    except OSError as error:
        raise _unreadable(name, error) from error


def _no_such_file(given: str, path: Path) -> InputError:
    if "://" in given:
        return InputError(f"{given} is an address, and only local files are read. Download it first.")
    close = get_close_matches(path.name, [file.name for file in path.parent.glob("*")], 1, cutoff=0.8)
    hint = f"Did you mean {path.with_name(close[0])}?" if close else "Check the path."
    return InputError(f"No such file or folder: {given!r}. {hint}")


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"Cannot read {name}: {error.strerror or error}. Check the path and its permissions.")


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix or path.suffix if path.suffix in _PACKED else path.suffix


class _Opener:
    """Streams and compressed files are copied to disk first, so that every format can seek and be read twice."""

    def __init__(self, options: ReadOptions, notes: Notes) -> None:
        self._options = options
        self._notes = notes

    @cached_property
    def _scratch(self) -> str:
        folder = tempfile.mkdtemp(prefix="steelyard-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def copy(self, stream: IO[bytes], limit: float = float("inf"), name: str = "") -> Path:
        with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as copy:
            while chunk := stream.read(limits.MB):
                copy.write(chunk)
                if copy.tell() > limit:
                    raise limits.unpacks_too_far(name)
        return Path(copy.name)

    def data_files(self, name: str, paths: list[str]) -> list[str]:
        """The data files among a folder's or an archive's, in order of name."""
        visible = sorted(
            path for path in paths if not any(part.startswith((".", "~$", "__MACOSX")) for part in path.split("/"))
        )
        wanted = [path for path in visible if _suffix(path) in _DATA]
        if not wanted:
            raise InputError(f"{name} has no CSV, TSV, Excel, JSON, JSONL or Parquet file. Give the path of one.")
        if len(wanted) > 1:
            self._notes.add(f"{name}: {len(wanted)} files are read, in order of name: {listed(wanted, 5)}.")
        if others := sorted(set(visible).difference(wanted)):
            self._notes.add(f"{name}: files of other types are not read: {listed(others, 5)}.")
        return wanted

    def parts(self, name: str, path: Path, layers: int = 0) -> list[Part]:
        with path.open("rb") as file:
            magic = file.read(32)
        if magic.startswith(b"version https://git-lfs"):
            raise InputError(f"{name} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
        if magic.startswith(b"\xd0\xcf\x11\xe0"):
            return [self._part(name, read_excel, name, path)]
        if magic.startswith(b"PAR1"):
            return [self._part(name, read_parquet, name, path)]
        if not magic.startswith((b"PK\x03\x04", *_UNPACKERS)):
            text = TextFile(name, path, self._options.encoding, self._notes)
            return [self._part(name, read_json if _is_json(_suffix(name), text.head) else read_delimited, text)]
        if layers > 1:
            raise InputError(f"{name} is compressed several times over. Unpack it first.")
        try:
            return self._unpacked(name, path, magic, layers + 1)
        except InputError:
            raise
        except _DAMAGED as error:
            raise InputError(f"{name} cannot be unpacked ({error}). Download or save it again.") from error

    def _unpacked(self, name: str, path: Path, magic: bytes, layers: int) -> list[Part]:
        limit = limits.unpacked_limit(path.stat().st_size)
        for start, unpacker in _UNPACKERS.items():
            if magic.startswith(start):
                with unpacker(path) as stream:
                    return self.parts(name, self.copy(stream, limit, name), layers)
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise limits.unpacks_too_far(name)
            members = [member for member in dict.fromkeys(archive.namelist()) if not member.endswith("/")]
            if not {"xl/workbook.xml", "xl/workbook.bin", "mimetype"}.isdisjoint(members):
                note_uncalculated(name, archive, self._notes)
                return [self._part(name, read_excel, name, path)]
            if not {"header.json", "_journal/start.json"}.isdisjoint(members) and _suffix(name) != ".zip":  # Inspect
                members = [member for member in members if member.startswith("samples/")]
            elif len(members) != 1:
                members = self.data_files(name, members)
            copies = {f"{name}/{member}": self.copy(archive.open(member)) for member in members}
        return [part for inner, copy in copies.items() for part in self.parts(inner, copy, layers)]

    def _part(self, name: str, read: Callable[..., Iterator[Entry]], *file: Any) -> Part:
        def entries() -> Iterator[Entry]:  # holds the opener, whose copies last as long as it does
            try:
                yield from decoded_columns(read(*file, self._options, self._notes), self._notes)
            except OSError as error:
                raise _unreadable(name, error) from error

        return Part(name, entries)


def _is_json(suffix: str, head: str) -> bool:
    start = "".join(head[:200].split())
    return (
        suffix in _JSON or start.startswith(('{"', '[{"', "```json")) or (suffix not in _TABLES and start[:1] in "[{")
    )
