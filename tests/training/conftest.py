import pytest


@pytest.fixture(scope="session")
def undecided(tiny, tmp_path_factory):
    from tests.training.rooms import make_undecided

    return make_undecided(tiny, tmp_path_factory.mktemp("undecided"))
