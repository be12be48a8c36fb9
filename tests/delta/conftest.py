from tests.support.fixtures import log, watching  # noqa: F401
