"""Spark's daemon for Python workers, moved from its scratch folder to the notebook's, where classic Spark runs UDFs."""

import os
import runpy

if __name__ == "__main__":
    os.chdir(os.environ["NBFLOW_SPARK_FOLDER"])
    runpy.run_module("pyspark.daemon", run_name="__main__")
