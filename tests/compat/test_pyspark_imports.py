import pytest

from nbflow.compat.versions import is_tested

CHECK = """
import sys
from nbflow.compat.pyspark_imports import import_connect_without_pandas

import_connect_without_pandas()
from pyspark.sql.connect import session

assert not [name for name in sys.modules if name.partition(".")[0] == "pandas"]
for name, module in list(sys.modules.items()):
    if name.startswith("pyspark"):
        assert not any(value is object for value in vars(module).values()), f"{name} has kept a placeholder"

assert session.is_datetime64_dtype("datetime64[ns]") and not session.is_timedelta64_dtype("datetime64[ns]")
import pandas, pyarrow

assert session.pd.DataFrame is pandas.DataFrame and session.pd.__version__ == pandas.__version__
assert type(pyarrow.table({"a": [1]}).to_pandas()) is pandas.DataFrame
"""


@pytest.mark.skipif(not is_tested("pyspark"), reason="other versions are imported as they are")
def test_spark_connect_gets_the_real_pandas_when_it_first_uses_it(work):
    work.write("check.py", CHECK)
    work.nbflow("check.py", program="python")
