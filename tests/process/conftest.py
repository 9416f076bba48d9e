import pytest

from process.child import Child


@pytest.fixture(params=["Pool", "drop-in"])
def start(request):
    """Starts a script, in which `make()` gives each kind of pool in turn."""
    return lambda source, *arguments: Child.of_source(source, request.param, *arguments)


@pytest.fixture
def start_pool():
    """As `start`, for what the drop-in lacks."""
    return lambda source, *arguments: Child.of_source(source, "Pool", *arguments)
