import pytest


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Tests share their compiles with each other, but not with the user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VYREC_CACHE", str(tmp_path_factory.mktemp("compile-cache")))
        yield
