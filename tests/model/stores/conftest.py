import pytest

from tests.model.stores.redis_server import redis_server


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    """An empty location for a model, in each kind of store."""
    if request.param == "sqlite":
        yield str(tmp_path / "model.db")
    else:
        with redis_server() as port:
            yield f"redis://127.0.0.1:{port}"
