from tests.ops.conftest import interpreted_unless_asked  # noqa: F401
