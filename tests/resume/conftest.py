from contextlib import closing

import pytest

from benchmarks.resuming.source import Source
from tests.resume.project import Project


@pytest.fixture
def project(tmp_path):
    with Source() as source, closing(Project(tmp_path, source)) as project:
        yield project
