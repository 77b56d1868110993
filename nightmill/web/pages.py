"""The dashboard's pages. They only show: their forms and buttons call the API."""

import time
from typing import Annotated, Any, Literal, get_args, get_origin

from fastapi import APIRouter, Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic.fields import FieldInfo

from nightmill import wording
from nightmill.storage import logins
from nightmill.storage.errors import DataError
from nightmill.tasks.engine import catalogue, parameters
from nightmill.web import charts, guard, report, submitting
from nightmill.web.api import Mill, Submitter, TheJob

PAGE_ROWS = 50
_TIMELINE_CHUNKS = 2000
_LISTED_CHUNKS = 100
_LOG_LINES = 1000
Page = Annotated[int, Query(ge=1, le=2**24)]
router = APIRouter(include_in_schema=False)


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    flower = request.app.state.client.store.settings.flower_url
    page = report.templates.get_template(template).render(values, request=request, flower=flower)
    return HTMLResponse(page, status)


@router.get("/login")
def login_page(request: Request, wrong: bool = False) -> Response:
    style = (report.STATIC / "style.css").read_text("utf-8")
    return render(request, "login.html", 401 if wrong else 200, style=style, wrong=wrong)


@router.post("/login")
def log_in(request: Request, client: Mill, token: Annotated[str, Form()] = "") -> Response:
    if not guard.matches(token.strip(), client.store.settings.login_token()):
        return login_page(request, wrong=True)
    response = RedirectResponse("/", 303)
    response.set_cookie(
        guard.COOKIE,
        logins.begin(client.store.db, token.strip()),
        max_age=logins.LOGIN_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )
    return response


@router.post("/logout")
def log_out(request: Request, client: Mill) -> Response:
    store = client.store
    logins.end(store.db, store.settings.login_token(), request.cookies.get(guard.COOKIE, ""))
    response = RedirectResponse("/login", 303)
    response.delete_cookie(guard.COOKIE)
    return response


@router.get("/")
def jobs(
    request: Request, client: Mill, page: Page = 1, state: str = "", schedule: str = ""
) -> Response:
    found = client.jobs(PAGE_ROWS + 1, (page - 1) * PAGE_ROWS, state=state, schedule=schedule)
    paging = {"page": page, "has_more": len(found) > PAGE_ROWS}
    return render(request, "jobs.html", jobs=found[:PAGE_ROWS], state=state, paging=paging)


@router.get("/jobs/{id}")
def job(request: Request, job: TheJob) -> Response:
    chunks = job.chunks(_TIMELINE_CHUNKS)
    return render(
        request,
        "job.html",
        **report.content(job),
        timeline=charts.timeline(chunks, time.time()),
        chunks=chunks[:_LISTED_CHUNKS],
        logs=job.logs(-_LOG_LINES),
    )


@router.get("/jobs/{id}/tables/{table}")
def table(request: Request, job: TheJob, table: str, page: Page = 1) -> Response:
    frame = job.table(table, (page - 1) * PAGE_ROWS, PAGE_ROWS).drop(
        columns=["job_id", "name", "as_of"]
    )
    details = job.details()
    paging = {"page": page, "has_more": page * PAGE_ROWS < details["tables"][table]}
    rows = frame.to_dict("split")["data"]
    return render(
        request,
        "table.html",
        job=details,
        table=table,
        columns=frame.columns,
        rows=rows,
        paging=paging,
    )


@router.get("/submit")
def kinds(request: Request, client: Submitter) -> Response:
    return render(
        request,
        "kinds.html",
        kinds=client.kinds(),
        problems=catalogue.problems(client.store.settings),
    )


@router.get("/submit/{kind}")
def form(request: Request, client: Submitter, kind: str) -> Response:
    job = catalogue.find_job(client.store.settings, kind)
    inputs, own = parameters.file_options(job), parameters.model_of(job).model_fields
    fields = [
        _control(name, field, name in inputs)
        | {"is_main": name in own and (field.is_required() or name in ("id", "method", "model"))}
        for name, field in parameters.all_fields(job).items()
    ]
    try:
        sources = list(client.store.settings.read_config().get("sources", {}))
    except DataError:  # the schedules page shows it
        sources = []
    return render(request, "form.html", kind=job, fields=fields, sources=sources)


@router.post("/inspect")
async def inspection(request: Request, client: Submitter) -> Response:
    async with request.form() as given:
        found = await run_in_threadpool(submitting.inspect_form, client, given)
    lines, columns = wording.inspection_lines(found), wording.inspection_grid(found)
    return render(request, "inspect.html", lines=lines, columns=columns)


def _control(name: str, field: FieldInfo, is_input: bool) -> dict[str, Any]:
    kinds, choices = parameters.alternatives(field), []
    if is_input:
        control = "file"
    elif parameters.is_list(field):
        control = "lines"
    elif kinds == (bool,):
        control = "checkbox"
    elif get_origin(kinds[0]) is Literal:
        control, choices = "select", [*([""] if field.default is None else []), *get_args(kinds[0])]
    else:
        control = "number" if kinds[0] in (int, float) else "text"
    return {
        "name": name,
        "control": control,
        "choices": choices,
        "takes_figure": float in kinds,
        "help": field.description or "",
        "required": field.is_required(),
        "default": None if field.is_required() else field.default,
    }


@router.get("/schedules")
def schedules(request: Request, client: Mill) -> Response:
    found, beat = client.schedules.list(), client.schedules.beat_is_alive()
    return render(
        request, "schedules.html", schedules=found, beat=beat, problems=client.schedules.problems()
    )


@router.get("/models")
def models(request: Request, client: Mill, page: Page = 1) -> Response:
    found = client.models.list(PAGE_ROWS + 1, (page - 1) * PAGE_ROWS)
    paging = {"page": page, "has_more": len(found) > PAGE_ROWS}
    return render(request, "models.html", models=found[:PAGE_ROWS], paging=paging)


@router.get("/workers")
def workers(request: Request, client: Mill) -> Response:
    return render(request, "workers.html", workers=client.workers())


@router.get("/docs")
def api_reference(request: Request) -> Response:
    """FastAPI's own page would load its scripts from a CDN."""
    return render(request, "docs.html", spec=request.app.openapi())
