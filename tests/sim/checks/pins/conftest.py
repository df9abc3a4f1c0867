import pytest

from .story import Story


@pytest.fixture(params=["mrc", "rc"])
def story(request):
    return Story(request.param)


@pytest.fixture
def mrc():
    return Story("mrc")


@pytest.fixture
def rc():
    return Story("rc")
