"""The rules that a format must keep, as tests to inherit. docs/plugins.md is the guide."""

from tablewatch._install import install_advice

try:
    import pytest
except ImportError:
    advice = install_advice("tablewatch[testing]")
    raise ImportError(f"tablewatch.testing needs pytest. {advice}") from None

# So that a failed rule shows the values that differ.
pytest.register_assert_rewrite("tablewatch.testing._changes", "tablewatch.testing._targets")

from tablewatch.testing._changes import ChangeReaderConformance, RowWriter  # noqa: E402
from tablewatch.testing._history import FormatConformance, Writer  # noqa: E402
from tablewatch.testing._targets import TargetConformance  # noqa: E402

__all__ = [
    "ChangeReaderConformance",
    "FormatConformance",
    "RowWriter",
    "TargetConformance",
    "Writer",
]
