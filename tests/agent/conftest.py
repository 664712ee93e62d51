from functools import partial

import pytest

from tests.shop import Agent


@pytest.fixture(params=["sync", "async"])
def driver(request):
    return request.param


@pytest.fixture(params=["nodes", "middleware"])
def agent(request, driver):
    return partial(Agent, request.param, driver)
