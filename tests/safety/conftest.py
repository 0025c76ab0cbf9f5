"""Nothing destructive follows a failure, a no, a missing file or a slip."""

from tests.delivery.conftest import clock, start  # noqa: F401
from tests.writes.conftest import command  # noqa: F401
