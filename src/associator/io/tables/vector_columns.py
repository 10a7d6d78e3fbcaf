"""Columns of vectors, such as embeddings. Each becomes `name[0]`, `name[1]` and so on."""

import polars as pl

from ...core.arguments import require_unique
from ...core.matrices import to_order
from .header import check_column_count

type VectorSizes = dict[str, int]


def list_components(name: str, size: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(size)]


def find_vector_sizes(frame: pl.LazyFrame) -> VectorSizes:
    """Return the vector size of each column of numeric arrays or equal-length numeric lists."""
    sizes = {}
    for name, dtype in frame.collect_schema().items():
        if isinstance(dtype, pl.Array) and dtype.inner.is_numeric() and dtype.size:
            sizes[name] = dtype.size
        elif isinstance(dtype, pl.List) and dtype.inner.is_numeric():
            lengths = frame.select(pl.nth(frame.collect_schema().names().index(name)).list.len())
            unique_lengths = lengths.collect().to_series().drop_nulls().unique()
            if len(unique_lengths) == 1 and unique_lengths[0]:
                sizes[name] = unique_lengths[0]
    return sizes


def expand_names(names: list[str], sizes: VectorSizes, source_name: str) -> list[str]:
    if not sizes:
        return names
    check_column_count(source_name, len(names) + sum(sizes.values()) - len(sizes))
    groups = (list_components(name, sizes[name]) if name in sizes else [name] for name in names)
    return require_unique([name for group in groups for name in group], source_name)


def expand_column(column: pl.Series, size: int) -> pl.DataFrame:
    """Return one column for each component. A null vector is missing in all of them."""
    is_float32 = column.dtype in (pl.Array(pl.Float32, size), pl.List(pl.Float32))
    vectors = column.cast(pl.Array(pl.Float32 if is_float32 else pl.Float64, size))
    values = to_order(vectors.to_numpy(), "F")
    return pl.from_numpy(values, list_components(column.name, size), orient="row")
