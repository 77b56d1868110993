"""Model versions by family and name, and which of them is the champion."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from nightmill.storage.artifacts import REFERENCE
from nightmill.storage.database import Row, Session
from nightmill.storage.errors import DataError, NotFound, near_match
from nightmill.storage.history import timestamp

_OF = "family = :family AND name = :name"


@dataclass(frozen=True)
class Model:
    family: str
    name: str
    version: int
    payload: dict[str, Any]
    metrics: dict[str, Any]


@dataclass(frozen=True)
class Contest:
    """A new model against the champion, on the same rows, which neither had trained on."""

    champion_version: int
    metric: str
    ours: float
    theirs: float
    rows: int
    won: bool


@dataclass(frozen=True)
class NewModel:
    """`payload` is JSON that holds every artifact reference the model needs."""

    family: str
    payload: Any
    metrics: dict[str, Any] = field(default_factory=dict)
    contest: Contest | None = None
    promote: bool = False


def _champion(session: Session, family: str, name: str) -> Row | None:
    query = f"SELECT * FROM models WHERE {_OF} AND reign IS NOT NULL ORDER BY reign DESC LIMIT 1"
    return session.first(query, family=family, name=name)


def _model(row: Row) -> Model:
    return Model(
        row.family, row.name, row.version, json.loads(row.payload), json.loads(row.metrics)
    )


def champion(session: Session, family: str, name: str) -> Model | None:
    row = _champion(session, family, name)
    return _model(row) if row else None


def find(session: Session, family: str, name: str, version: int | None = None) -> Model:
    """That version, or else the champion."""
    best = champion(session, family, name)
    if best is None:
        names = session.all("SELECT DISTINCT name FROM models WHERE family = :f", f=family)
        hint = near_match(name, (known for (known,) in names)) if names else "Train one first."
        raise NotFound(f"There is no {family} model named '{name}'. {hint}")
    if version is None:
        return best
    query = f"SELECT * FROM models WHERE {_OF} AND version = :version"
    row = session.first(query, family=family, name=name, version=version)
    if row is None:
        raise NotFound(f"{family}/{name} has no version {version}. `nightmill models` lists them.")
    return _model(row)


def listing(session: Session, limit: int = 2**30, offset: int = 0) -> list[dict[str, Any]]:
    rows = session.all(
        """SELECT family, name, version, job_id, data_hash, params, metrics, created_at, held,
               share, reign = max(reign) OVER (PARTITION BY family, name) AS champion
           FROM models ORDER BY family, name, version DESC LIMIT :limit OFFSET :offset""",
        limit=limit,
        offset=offset,
    )
    return [
        row._asdict()
        | {"params": json.loads(row.params), "metrics": json.loads(row.metrics)}
        | {"champion": bool(row.champion), "held": bool(row.held)}
        | {"created_at": timestamp(row.created_at)}
        for row in rows
    ]


def promote_command(family: str, name: str, version: int) -> str:
    return f"nightmill models promote {version} --family {family} --name {shlex.quote(name)}"


def register(
    session: Session, job: Row, new: NewModel, payload: str, metrics: str
) -> dict[str, Any]:
    """Stores a version and decides whether it becomes the champion. Says what happened."""
    key = {"family": new.family, "name": job.name}
    _lock(session, **key)
    version = session.value(
        f"""INSERT INTO models (family, name, version, job_id, data_hash, params, metrics, payload,
                created_at)
            VALUES (:family, :name, (SELECT coalesce(max(version), 0) + 1 FROM models WHERE {_OF}),
                :job, :data_hash, :params, :metrics, :payload, nightmill_now())
            RETURNING version""",
        **key,
        job=job.id,
        data_hash=" ".join(REFERENCE.findall(job.params)).replace("sha256:", ""),
        params=job.params,
        metrics=metrics,
        payload=payload,
    )
    wins, reason = _verdict(new, _champion(session, **key))
    verdict = key | {"version": version, "champion": wins, "reason": reason}
    if wins:
        promote(session, new.family, job.name, version)
        return verdict
    return verdict | {"promote_with": promote_command(new.family, job.name, version)}


def _verdict(new: NewModel, current: Row | None) -> tuple[bool, str]:
    if current is None:
        return True, "It is the first version."
    if current.held:
        return False, (
            f"A rollback holds version {current.version} until `nightmill models release`."
        )
    if new.promote:
        return True, "Promoted on request."
    contest = new.contest
    if contest is None or contest.champion_version != current.version:
        return False, f"It could not be compared with the champion, version {current.version}."
    return contest.won, (
        f"{contest.metric} {contest.ours:.4g} against {contest.theirs:.4g} for version "
        f"{current.version}, on {contest.rows:,} rows that neither had trained on."
    )


def _lock(session: Session, family: str, name: str) -> None:
    if not session.is_sqlite:
        session.all("SELECT pg_advisory_xact_lock(hashtext(:key))", key=f"{family}/{name}")


def promote(session: Session, family: str, name: str, version: int) -> None:
    _lock(session, family, name)
    find_version = f"SELECT 1 FROM models WHERE {_OF} AND version = :version"
    if not session.value(find_version, family=family, name=name, version=version):
        find(session, family, name, version)  # raises with the reason
    session.run(
        f"""UPDATE models SET held = false, share = 0, reign = CASE WHEN version = :version
                THEN (SELECT coalesce(max(reign), 0) + 1 FROM models WHERE {_OF}) ELSE reign END
            WHERE {_OF}""",
        family=family,
        name=name,
        version=version,
    )


def roll_back(session: Session, family: str, name: str) -> int:
    """Returns to the champion before this one, and holds it against new versions."""
    _lock(session, family, name)
    key = {"family": family, "name": name}
    current = find(session, family, name).version
    dethrone = f"UPDATE models SET reign = NULL WHERE {_OF} AND version = :version"
    session.run(dethrone, **key, version=current)
    earlier = _champion(session, family, name)
    if earlier is None:
        raise DataError(f"{family}/{name} had no champion before version {current}.")
    hold = f"UPDATE models SET share = 0, held = (version = :version) WHERE {_OF}"
    session.run(hold, **key, version=earlier.version)
    return int(earlier.version)


def release(session: Session, family: str, name: str) -> None:
    find(session, family, name)
    session.run(f"UPDATE models SET held = false WHERE {_OF}", family=family, name=name)


def challenge(session: Session, family: str, name: str, version: int, share: float) -> None:
    """Gives one version a share of the model server's traffic. A share of 0 ends the test."""
    if not 0 <= share < 1:
        raise DataError("The share must be at least 0 and below 1, such as 0.1.")
    if find(session, family, name, version).version == find(session, family, name).version:
        raise DataError(f"Version {version} is the champion already.")
    session.run(
        f"""UPDATE models SET share = CASE WHEN version = :version THEN :share ELSE 0.0 END
            WHERE {_OF}""",
        family=family,
        name=name,
        version=version,
        share=share,
    )


def in_service(session: Session, family: str, name: str) -> list[tuple[int, float]]:
    """The champion's version, then any challenger's with its share. One query, for each request."""
    rows = session.all(
        f"""SELECT version, share FROM models WHERE {_OF}
            AND (share > 0 OR reign = (SELECT max(reign) FROM models WHERE {_OF}))
            ORDER BY share""",
        family=family,
        name=name,
    )
    return [(version, share) for version, share in rows]
