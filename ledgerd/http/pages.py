"""The pages' routes: signing in, forms, and errors. What each shows is in `views`."""

import hmac
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from ledger.errors import BadInput, Code, Refusal, SpecledgerError
from ledger.model import parsing
from ledger.model.access import Role
from ledger.model.parsing import parse_or_refuse
from ledger.model.results import require_ok
from ledgerd.http import views
from ledgerd.http.answers import TurnedAway, headers_for, problem_of
from ledgerd.http.bodies import read_small
from ledgerd.http.quotas import Lane
from ledgerd.http.reads import READERS
from ledgerd.identities import ACCOUNT, SESSION_SECONDS, Identity
from ledgerd.service import Service
from projections.html.rendering import templates

Endpoint = Callable[[Request], Awaitable[Response]]

_COOKIE = "specledger"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Pages:
    def __init__(self, service: Service, quick: Lane, heavy: Lane, sql: Lane) -> None:
        self._service, self._heavy = service, heavy
        self._lanes: dict[views.View, Lane] = {views.release: quick, views.sql: sql}
        self._templates = templates(Path(__file__).with_name("templates"))

    def endpoints(self) -> Iterator[tuple[str, str, Endpoint]]:
        for path, view in views.PAGES.items():
            yield "GET", path, partial(self._guarded, partial(self._page, view))
        for path, download in views.DOWNLOADS.items():
            yield "GET", path, partial(self._guarded, partial(self._download, download))
        yield "POST", "/release", partial(self._guarded, self._release)
        yield "POST", "/sign-in", partial(self._guarded, self._sign_in)
        yield "POST", "/sign-out", partial(self._guarded, self._sign_out)

    async def _guarded(self, endpoint: Endpoint, request: Request) -> Response:
        request.state.identity = None
        # The page to go to after signing in.
        request.state.next = f"{request.scope['path']}?{request.query_params}".removesuffix("?")
        try:
            response = await endpoint(request)
        except (SpecledgerError, TurnedAway) as error:
            status, problem = problem_of(error)
            page = "sign_in" if status == 401 or request.scope["path"] == "/sign-in" else "problem"
            values = {"message": problem["message"], "next": request.state.next}
            response = self._render(request, page, values, status)
            response.headers.update(headers_for(error, status))
        response.headers.update(_HEADERS)
        return response

    async def _page(self, view: views.View, request: Request) -> Response:
        identity = await self._identify(request)
        identity.acting_as([Role.OPERATOR] if view is views.release else READERS)
        query = _given(request)
        return await self._lanes.get(view, self._heavy).run(
            identity, lambda: self._render(request, view.__name__, view(self._service, query))
        )

    async def _download(self, download: views.Download, request: Request) -> Response:
        identity = await self._identify(request)
        identity.acting_as(READERS)
        work = partial(download, self._service, _given(request))
        name, content = await self._heavy.run(identity, work)
        disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, headers=disposition, media_type="application/octet-stream")

    async def _release(self, request: Request) -> Response:
        caller = (await self._identify(request)).acting_as([Role.OPERATOR])
        form = await self._form(request)
        if "authorization" not in request.headers and not hmac.compare_digest(
            form.get("key", "").encode(), self._form_key(request).encode()
        ):
            raise Refusal(Code.FORBIDDEN, "this form is from another session: load it again")
        fields = {name: form.get(name, "").strip() for name in ("id", "receipt", "reason")}
        parsed = parse_or_refuse({"op": "release_hold", **fields}, imported=False)
        if isinstance(parsed, parsing.Request):
            parsed.caller = caller
        [result] = await self._service.ledger.submit_async([parsed], is_urgent=True)
        require_ok(result)
        return RedirectResponse(f"/show?{urlencode({'id': fields['receipt']})}", 303)

    async def _sign_in(self, request: Request) -> Response:
        form = await self._form(request)
        token, target = form.get("token", "").strip(), form.get("next", "")
        request.state.next = target if target.partition("?")[0] in views.PAGES else "/"
        (await self._service.identities.of_secret(token)).acting_as(READERS)
        response = RedirectResponse(request.state.next, 303)
        is_secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
        session = self._service.identities.session_for(token)
        response.set_cookie(
            _COOKIE, session, SESSION_SECONDS, secure=is_secure, httponly=True, samesite="strict"
        )
        return response

    async def _sign_out(self, request: Request) -> Response:
        await self._form(request)
        response = RedirectResponse("/", 303)
        response.delete_cookie(_COOKIE)
        return response

    async def _identify(self, request: Request) -> Identity:
        identities = self._service.identities
        if "authorization" in request.headers:
            identity = await identities.of_request(request)
        elif _COOKIE in request.cookies:
            identity = await identities.of_session(request.cookies[_COOKIE])
            request.scope[ACCOUNT] = identity.account
        else:
            raise Refusal(Code.UNAUTHENTICATED, "")
        request.state.identity = identity
        return identity

    async def _form(self, request: Request) -> dict[str, str]:
        if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            raise Refusal(Code.FORBIDDEN, "this form came from another site")
        return dict(parse_qsl((await read_small(request)).decode(errors="replace")))

    def _form_key(self, request: Request) -> str:
        return self._service.identities.form_key(request.cookies.get(_COOKIE, ""))

    def _render(
        self, request: Request, page: str, values: dict[str, Any], status: int = 200
    ) -> Response:
        identity: Identity | None = request.state.identity
        text = self._templates.get_template(f"{page}.html").render(
            page=page,
            query=request.query_params,
            identity=identity,
            may_release=identity is not None and "release_hold" in identity.by_op,
            form_key=self._form_key(request),
            **values,
        )
        return HTMLResponse(text, status)


def _given(request: Request) -> dict[str, str]:
    if any("\0" in value for value in request.query_params.values()):
        raise BadInput("the address has a NUL in it")
    return {name: value for name, value in request.query_params.items() if value.strip()}
