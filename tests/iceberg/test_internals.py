"""The private names of pyiceberg that the plugin relies on are there, and in one module."""

import inspect
import re

import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.dynamodb import DynamoDbCatalog
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.hive import HiveCatalog
from pyiceberg.catalog.rest import RestCatalog, response

from tablewatch_iceberg import _internals

OWNERS = {
    "_client": HiveCatalog,
    "_config_headers": RestCatalog,
    "_create_session": RestCatalog,
    "_get_glue_table": GlueCatalog,
    "_get_hive_table": HiveCatalog,
    "_get_iceberg_table_item": DynamoDbCatalog,
    "_handle_non_200_response": response,
    "_load_file_io": Catalog,
    "_refresh_token": RestCatalog,
    "_session": RestCatalog,
    "_split_identifier_for_path": RestCatalog,
}


@pytest.mark.parametrize("name", OWNERS)
def test_a_private_name_exists(name):
    owner = OWNERS[name]
    assert hasattr(owner, name) or f"self.{name} = " in inspect.getsource(owner)


def test_every_private_name_in_use_is_listed():
    used = re.findall(r"(?:\.|import )(_[a-z]\w+)", inspect.getsource(_internals))
    assert set(used) == set(OWNERS)
