from tests.ops.conftest import interpreted_unless_asked, mode  # noqa: F401
