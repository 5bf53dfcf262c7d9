"""Parquet, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

from steelyard.core.errors import InputError
from steelyard.core.reading import limits
from steelyard.core.reading.formats.parts import Entry

_BATCH = 512


def read_parquet(name: str, path: Path, *_: object) -> Iterator[Entry]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=limits.MB, pre_buffer=False) as file:
            groups = (file.metadata.row_group(i) for i in range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > limits.unpacked_limit(path.stat().st_size):
                raise limits.unpacks_too_far(name)
            records = (record for batch in file.iter_batches(_BATCH, use_threads=False) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Entry(f"{name}, row {number}", record)
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} is not a valid Parquet file ({cause}). Download or save it again.") from error
