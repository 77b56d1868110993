"""The database and artifacts that one set of settings names."""

from nightmill.storage.artifacts import Artifacts
from nightmill.storage.database import Database
from nightmill.storage.settings import Settings


class Store:
    def __init__(self, settings: Settings) -> None:
        settings.make_home()
        self.settings = settings
        self.db = Database(settings.database_url)
        self.artifacts = Artifacts(settings.artifact_url)
