"""Settings from NIGHTMILL_* variables, and the configuration file."""

import os
import secrets
import tempfile
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nightmill.storage.errors import DataError

EMBEDDED_BROKER = "filesystem://localhost"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NIGHTMILL_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Path("~/.nightmill")
    database_url: str = Field(default="", repr=False)
    broker_url: str = Field(default=EMBEDDED_BROKER, repr=False)
    artifact_url: str = Field(default="", repr=False)
    config: Path = Path()
    concurrency: int = Field(default_factory=usable_cores, ge=1)
    jobs: str = ""
    token: str = Field(default="", repr=False, pattern=r"^[^,\s]*$")  # Flower splits on commas
    lease_seconds: float = Field(default=20, ge=1)
    retention_days: float = Field(default=30, ge=0)
    upload_limit_mb: int = Field(default=500, ge=1)
    flower_url: str = "http://127.0.0.1:5555"

    @model_validator(mode="after")
    def _default_into_home(self) -> Self:
        self.home = self.home.expanduser().absolute()
        self.database_url = self.database_url or f"sqlite:///{self.home / 'nightmill.db'}"
        self.artifact_url = self.artifact_url or str(self.home / "artifacts")
        if self.config == Path():
            self.config = self.home / "nightmill.toml"
        self.config = self.config.expanduser().absolute()
        return self

    def environment(self) -> dict[str, str]:
        """The variables that give a child process these settings."""
        ours = {f"NIGHTMILL_{key.upper()}": str(value) for key, value in self}
        return {**os.environ, **ours}

    def make_home(self) -> Path:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.home

    def login_token(self) -> str:
        if self.token:
            return self.token
        path = self.make_home() / "token"
        if not path.exists():
            # Linked into place, so that services which start together agree on one token.
            with tempfile.NamedTemporaryFile("w", dir=self.home) as draft:
                draft.write(secrets.token_urlsafe(24))
                draft.flush()
                try:
                    os.link(draft.name, path)
                except FileExistsError:
                    return path.read_text().strip()
        return path.read_text().strip()

    def read_config(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.config.read_text("utf-8-sig"))
        except FileNotFoundError:
            return {}
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{self.config} is not valid TOML in UTF-8: {error}") from None
