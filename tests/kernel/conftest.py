import pytest

from kernel import MemoryStore, SqliteStore


@pytest.fixture(params=["memory", "sqlite"])
async def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        async with SqliteStore(tmp_path / "state.db") as store:
            yield store
