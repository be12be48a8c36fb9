import uuid

import pytest

from tests.airflow_integration.pipeline import Pipeline
from tests.support.airflow import airflow  # noqa: F401
from tests.support.fixtures import log  # noqa: F401


@pytest.fixture
def dag_id():
    """Tests share one metadata database."""
    return f"dag_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def pipeline(airflow, dag_id, tmp_path):  # noqa: F811
    return Pipeline(airflow, dag_id, tmp_path)
