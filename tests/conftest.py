import functools
import os

import pytest
from hypothesis import settings

import keepaway
from keepaway.tracking.sync_client import SyncClient

# Idle BLAS threads spin, which costs each process a third of a second and slows the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def clear_service_environment():
    """Unset the variables that would direct tests to the developer's MLflow server or cluster."""
    with pytest.MonkeyPatch.context() as patch:
        mlflow_names = [name for name in os.environ if name.startswith("MLFLOW_")]
        for name in (*mlflow_names, "RAY_ADDRESS", "RAY_AUTH_TOKEN"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    """The URI of an MLflow store that tests share, because creating one takes seconds."""
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def shared_store(tracking_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)


@pytest.fixture
def disabled_mlflow(monkeypatch):
    """Disable the MLflow sync process, which takes 2 s to start."""
    monkeypatch.setattr(SyncClient, "__enter__", lambda self: self)
    for method in "__exit__", "request_sync":
        monkeypatch.setattr(SyncClient, method, lambda self, *_, **__: None)


@pytest.fixture
def train_without_mlflow(disabled_mlflow):
    return functools.partial(keepaway.train, workers=0, progress=False)
