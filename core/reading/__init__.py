"""The one reader behind every command: files, folders and objects in, rows out."""

from steelyard.core.reading.options import ColumnOptions, ReadOptions
from steelyard.core.reading.source import Record, Source, open_rows, row_from_fields
from steelyard.core.reading.table import Table, read_table

__all__ = ["ColumnOptions", "ReadOptions", "Record", "Source", "Table", "open_rows", "read_table", "row_from_fields"]
