import pytest


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's compilation cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNLOOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
