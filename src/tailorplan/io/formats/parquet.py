"""Parquet. Arrow reads it, and keeps durations, time zones and long decimals as they are."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tailorplan.io.arrow import database, literal
from tailorplan.io.formats.source import Request, Source
from tailorplan.io.spool import batch_rows


@contextmanager
def read_parquet(path: Path, request: Request) -> Iterator[Source]:
    import pyarrow.parquet as pq  # it is slow to import, and a text file does not need it

    # Buffered, so that a large row group is not held whole. In nanoseconds, Spark's year 9999 would overflow.
    options = {"buffer_size": 1 << 16, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    with path.open("rb") as opened, pq.ParquetFile(opened, **options) as file:
        schema, rows = file.schema_arrow, batch_rows(file.metadata.num_columns)
        if all(column.converted_type != "INTERVAL" for column in file.schema):
            yield Source(schema, (batch.columns for batch in file.iter_batches(rows, use_threads=False)))
            return
    with database() as connection:  # Arrow takes Parquet's intervals of months and days for bytes
        name = literal(glob.escape(str(path.resolve())))
        reader = connection.sql(f"from read_parquet({name}, hive_partitioning = false)").to_arrow_reader(rows)
        yield Source(reader.schema, (batch.columns for batch in reader))
