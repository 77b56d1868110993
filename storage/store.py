"""The database and artifacts that one set of settings names."""

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.database import Database
from nightmill.storage.settings import Settings


class Store:
    """`patience` is how many seconds a request to the artifact store waits out an outage."""

    def __init__(self, settings: Settings, patience: float = 0) -> None:
        settings.make_home()
        self.settings = settings
        self.db = Database(settings.database_url)
        self.artifacts = Artifacts(settings.artifact_url, self.db, patience)
