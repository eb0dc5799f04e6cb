# conda env create -f environment.yml && conda activate nbflow
name: nbflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - openjdk>=17,<22
  - jupyterlab>=4
  - pip
  - pip:
      - --editable .
      # - pyspark==3.5.*  # to match a cluster; docs/spark.md#versions says which Python and Java suit it
      # - pyarrow<26  # with pyspark 3.5, which holds NumPy below 2
