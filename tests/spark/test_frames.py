"""A DataFrame as a feed, with types that only Spark has."""

import pytest

from tablewatch_cdc import ApplyError, apply
from tests.support.scd import rows

pytestmark = pytest.mark.spark


def test_text_is_compared_exactly_and_a_type_that_arrow_lacks_can_be_left_out(spark, tmp_path):
    frame = spark.sql(
        """SELECT id COLLATE UTF8_LCASE AS id, seq, array(v COLLATE UTF8_LCASE) AS `v.v`,
            parse_json('1') AS json, array(INTERVAL 1 YEAR) AS ages
        FROM VALUES ('a', 1, 'x'), ('A', 1, 'x'), ('a', 2, 'X') AS t(id, seq, v)"""
    )
    options = {"keys": "id", "sequence_by": "seq", "scd": 2}
    for left_out, words in [("ages", "'json' .*variant"), ("json", "'ages' .*interval year")]:
        with pytest.raises(ApplyError, match=f"{words}.* add --except"):
            apply(frame, tmp_path, except_columns=left_out, **options)
    apply(frame, tmp_path, except_columns=["seq", "json", "ages"], **options)
    assert rows(tmp_path) == [("A", ["x"], 1, None), ("a", ["X"], 2, None), ("a", ["x"], 1, 2)]
