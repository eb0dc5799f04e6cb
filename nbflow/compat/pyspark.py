"""pyspark 3.5 has no `DataFrame.toArrow`, and its public ways to fetch rows lose their types."""

from typing import Any

import pyarrow as pa


def to_arrow(frame: Any) -> pa.Table:
    """Returns the rows of a Spark DataFrame, classic or Connect."""
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    if not hasattr(type(frame), "_collect_as_arrow"):
        client = frame.sparkSession.client
        return client.to_table(frame._plan.to_proto(client))[0]
    if batches := frame._collect_as_arrow():
        return pa.Table.from_batches(batches)
    # Types come only with rows. pyspark's own conversion of a schema needs distutils, which Python 3.12 dropped.
    from pyspark.sql.functions import lit

    nulls = frame.sparkSession.range(1).select(*(lit(None).cast(each.dataType) for each in frame.schema))
    return to_arrow(nulls.toDF(*frame.columns)).slice(0, 0)
