"""Reads a submission from JSON or a form. Over HTTP an input is never a path, URL or query."""

import json
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import FormData, UploadFile

from nightmill.client import Client, Handle
from nightmill.storage.errors import DataError
from nightmill.storage.reading.source import Upload
from nightmill.tasks.engine import catalogue, parameters


class Submission(BaseModel):
    """Further keys count as parameters. An input is `source:NAME`, or a file in a form."""

    model_config = ConfigDict(extra="allow")

    job: str
    params: dict[str, Any] = {}


def from_json(client: Client, body: bytes, extra: Mapping[str, Any]) -> Handle:
    try:
        given = Submission.model_validate_json(body)
    except ValidationError:
        raise DataError('Send {"job": "…", "params": {…}} as JSON, or a form with files.') from None
    return _submit(client, given.job, {**extra, **(given.model_extra or {}), **given.params})


def from_form(client: Client, form: FormData, extra: Mapping[str, Any]) -> Handle:
    """A blank field is left out. A list is a repeated field, or one with a value on each line."""
    kind = str(form.get("job", ""))
    fields = parameters.all_fields(catalogue.find_job(client.store.settings, kind))
    values = dict(extra)
    for key in form.keys() - {"job"}:
        name, items = key.replace("-", "_"), form.getlist(key)
        files = [one for one in items if isinstance(one, UploadFile) and one.filename]
        texts = [one for one in items if isinstance(one, str) and one.strip()]
        if files:
            values[name] = [Upload(PureWindowsPath(f.filename or "").name, f.file) for f in files]
        elif texts and name == "params" and name not in fields:
            values = _object(texts[-1], name) | values
        elif texts and name in fields and parameters.is_list(fields[name]):
            values[name] = [
                line.strip() for text in texts for line in text.splitlines() if line.strip()
            ]
        elif texts:
            is_object = name in fields and parameters.is_mapping(fields[name])
            values[name] = _object(texts[-1], name) if is_object else texts[-1]
    return _submit(client, kind, values)


def _object(text: str, name: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise DataError(f"'{name}' must be a JSON object.")
    return value


def _submit(client: Client, kind: str, given: Mapping[str, Any]) -> Handle:
    return client.submit(kind, **checked(client, kind, given))


def checked(client: Client, kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    values = {name.replace("-", "_"): value for name, value in given.items()}
    for name in parameters.inputs_of(catalogue.find_job(client.store.settings, kind)):
        value = values.get(name)
        is_upload = isinstance(value, list) and all(isinstance(one, Upload) for one in value)
        is_source = isinstance(value, str) and value.startswith("source:")
        if not (value is None or is_upload or is_source):
            raise DataError(
                f"Over HTTP, '{name}' is an uploaded file or source:NAME from nightmill.toml."
            )
    return values
