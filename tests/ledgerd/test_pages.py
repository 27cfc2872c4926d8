"""The pages, in Chromium, on a real server."""

import csv
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

import scenario as s
from ledger import BadInput
from ledger.home import Home
from ledgerd import limited_sql
from machine import program
from quarter import BREAK, run, write_quarter
from serving import Server, token_for

MARKUP = "\"'></textarea><img>&lt;"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(write_quarter(tmp_path_factory.mktemp("pages"))) as running:
        running.admin = running.acting_as("admin")
        yield running


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as running,
    ):
        yield running


@pytest.fixture
def page(browser, server):
    """Whatever a test does, nothing may be loaded from elsewhere, or blocked for trying."""
    with closing(browser.new_context(base_url=server.url)) as context:
        page, urls, messages = context.new_page(), [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        yield page
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []
    assert [text for text in messages if "Content Security Policy" in text] == []


@pytest.fixture
def auditor(page, server):
    return sign_in(page, token_for(server.home, "auditor"))


@pytest.fixture
def operator(page, server):
    return sign_in(page, token_for(server.home, "operator", name="olga"))


def sign_in(page, token, at="/"):
    page.goto(at)
    page.fill("[name=token]", token)
    press(page, "Sign in")
    return page


def press(page, name):
    with page.expect_navigation() as navigation:
        page.locator("button, a").get_by_text(name, exact=True).click()
    return navigation.value


def search(page, id):
    page.get_by_role("searchbox").fill(id)
    with page.expect_navigation() as navigation:
        page.keyboard.press("Enter")
    return navigation.value


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value


def column(page, number):
    cells = page.locator(f"main .scroll td:nth-child({number})").all_inner_texts()
    return [cell.strip() for cell in cells]


def new_hold(server, id):
    commands = [s.plan(**run(id)), s.hold(id, amount=1, **run(id))]
    results = server.admin.post("/v1/commands", json=commands).json()
    assert all(result["ok"] for result in results), results


def downstream_of(server, hold):
    return server.admin.get("/v1/hold", params={"hold": hold}).json()["downstream"]


def test_signing_in_leads_to_the_page_asked_for_and_signing_out_ends_it(page, server):
    sign_in(page, "wrong", at="/show?id=trip")
    assert "no token" in page.inner_text(".verdict")
    page.fill("[name=token]", token := token_for(server.home, "auditor"))
    press(page, "Sign in")
    assert page.inner_text("h1") == "trip"
    [cookie] = page.context.cookies()
    assert cookie["httpOnly"] and token not in cookie["value"]
    assert page.request.get("/v1/audit").status == 401
    press(page, "Sign out")
    assert page.goto("/holds").status == 401


@pytest.mark.parametrize("target", ["//elsewhere.invalid/", "https://elsewhere.invalid/", "/\\x"])
def test_signing_in_never_leads_to_another_site(server, target):
    form = {"token": token_for(server.home, "auditor"), "next": target}
    assert server.client().post("/sign-in", data=form).headers["location"] == "/"


def test_a_selector_cannot_sign_in_and_may_try_another_token(page, server):
    sign_in(page, token_for(server.home, "selector"))
    assert "needs the role auditor or operator" in page.inner_text(".verdict")
    assert page.locator("[name=token]").is_visible()
    assert page.context.cookies() == []


def test_the_overview_has_the_equation_and_its_chart(auditor, server):
    holds = server.admin.get("/v1/audit").json()["holds"]
    terms = [text.split() for text in auditor.locator(".equation div").all_inner_texts()]
    assert {name: int(count) for count, name in terms} == holds
    assert "The audit passed" in auditor.inner_text(".verdict")
    for ending in ("promoted", "released", "expired"):
        assert auditor.locator(f"svg rect.{ending}").first.bounding_box()["height"] > 1


def test_the_overview_shows_findings(page, tmp_path):
    home = write_quarter(tmp_path / "forged")
    with Server(home) as server:
        server.acting_as("auditor").get("/v1/policy")  # The writer has read the honest log.
        events = s.stored_events(home)
        events[-1].at = events[0].at
        s.forge(home, events)
        sign_in(page, token_for(home, "auditor"), at=server.url)
        assert "The audit failed" in page.inner_text(".verdict")
        assert "time_went_back" in page.inner_text("#findings")


def test_search_finds_any_id(auditor):
    kinds = {"seat": "hold", " won ": "promotion", "won/seat": "effect", BREAK: "break"}
    for id, kind in kinds.items():
        search(auditor, id)
        assert auditor.inner_text("h1") == id.strip()
        assert auditor.inner_text(".facts span") == kind
    assert search(auditor, "nothing").status == 404
    assert "named nothing" in auditor.inner_text(".verdict")


def test_a_runs_branches_are_side_by_side(auditor):
    press(auditor, "trip")
    assert auditor.locator(".timeline th").all_inner_texts() == ["", "a won", "b"]
    winner, loser = (
        auditor.locator(".step", has_text=f"hold {id} issued").bounding_box()
        for id in ("seat", "rival")
    )
    assert winner["x"] + winner["width"] <= loser["x"]
    assert winner["width"] == pytest.approx(loser["width"], abs=2)


def test_holds_are_filtered_and_paged(auditor, server):
    many = [s.hold(f"h{n}", amount=1, step=str(n), **run("many")) for n in range(101)]
    server.admin.post("/v1/commands", json=[s.plan(**run("many")), *many])
    press(auditor, "Holds")
    auditor.select_option("[name=state]", "released")
    press(auditor, "Filter")
    assert column(auditor, 1) == ["rival"]
    auditor.goto("/holds?run=many")
    assert column(auditor, 1) == [f"h{n}" for n in range(100, 0, -1)]
    press(auditor, "Older")
    assert column(auditor, 1) == ["h0"]


def test_breaks_lead_to_their_stories(auditor):
    press(auditor, "Breaks")
    assert column(auditor, 3) == ["applied there"]
    press(auditor, BREAK)
    assert "disputed" in auditor.inner_text("main")


def test_a_report_and_its_csv_agree(auditor):
    press(auditor, "Reports")
    auditor.select_option("[name=name]", "refusals")
    auditor.fill("[name=period]", "2026-02")
    press(auditor, "Run")
    with download(auditor, "Download as CSV").path().open() as file:
        head, *rows = csv.reader(file)
    assert [text.strip() for text in auditor.locator("th").all_inner_texts()] == head
    assert column(auditor, 1) == [row[0] for row in rows]
    assert len(rows) == 1


def test_a_mistake_in_a_reports_form_keeps_the_form(auditor):
    auditor.goto("/reports?name=refusals&period=soonish")
    assert "soonish" in auditor.inner_text(".verdict")
    assert auditor.input_value("[name=period]") == "soonish"


def test_the_sql_box(auditor):
    def ask(sql):
        auditor.fill("textarea", sql)
        press(auditor, "Run")
        assert auditor.input_value("textarea") == sql
        return auditor.inner_text("main")

    press(auditor, "SQL")
    ask("SELECT amount FROM holds\nWHERE hold = 'rival'")
    assert column(auditor, 1) == ["50"]
    assert "The first 1,000 rows" in ask("FROM range(20000)")
    assert "only the ledger's views" in ask("FROM read_text('signing.key')")
    assert "does not fit in 1,024 MB" in ask("SELECT repeat('x', 2000000000)")


def test_a_query_that_runs_on_is_stopped(server, monkeypatch):
    monkeypatch.setattr(limited_sql, "SECONDS_MAX", 2)
    with pytest.raises(BadInput, match="took over 2 s"):
        limited_sql.run_limited(Home(server.home), "SELECT sum(hash(range)) FROM range(1e15::INT8)")


def test_a_downloaded_proof_verifies(auditor, server, tmp_path):
    search(auditor, "won")
    download(auditor, "Download its proof").save_as(proof := tmp_path / "proof")
    key = server.admin.get("/v1/key").json()["key"]
    assert "won" in s.cli(tmp_path / "none", "verify", "--proof", proof, "--key", key).stdout


def test_an_operator_releases_a_hold_after_confirming(operator, server):
    new_hold(server, id := "stuck")
    press(operator, "Release")
    operator.fill("[name=receipt]", id)
    press(operator, "Look it up")
    assert "will be discarded" in operator.inner_text(".verdict")
    assert downstream_of(server, id) == "held"
    operator.fill("[name=reason]", "the agent died")
    press(operator, "Release it")
    assert downstream_of(server, id) == "asked"
    assert "olga" in operator.locator(".step", has_text="the agent died").first.inner_text()


def test_an_auditor_cannot_release(auditor, server):
    new_hold(server, "audited")
    search(auditor, "audited")
    assert auditor.get_by_role("link", name="Release").count() == 0
    assert auditor.goto("/release?receipt=audited").status == 403
    form = {"id": "by-auditor", "receipt": "audited", "reason": "why not"}
    assert server.acting_as("auditor").post("/release", data=form).status_code == 403
    assert downstream_of(server, "audited") == "held"


def test_a_foreign_form_cannot_release(operator, server):
    new_hold(server, "wanted")
    operator.goto("/release?receipt=wanted")
    form = {"id": "forged", "receipt": "wanted", "reason": "forged"}
    key = operator.input_value("[name=key]")
    assert operator.request.post("/release", form=form).status == 403
    # Another port is the same site, so the cookie goes too.
    fields = "".join(f"<input name={n} value={v}>" for n, v in {**form, "key": key}.items())
    html = f"<form method=post action={server.url}/release>{fields}<button>Win</button></form>"
    with Server(write_quarter(server.home / "other")) as other:
        operator.goto(f"{other.url}/healthz")
        operator.route(other.url + "/", lambda to: to.fulfill(body=html, content_type="text/html"))
        operator.goto(other.url)
        assert press(operator, "Win").status == 403
    assert downstream_of(server, "wanted") == "held"


def test_users_text_stays_text(operator, server):
    id = MARKUP.replace("/", "")
    new_hold(server, id)
    server.admin.post("/v1/commands", json=s.report_break("marked", detail=MARKUP))
    pages = [
        *(("/", {}), ("/holds", {"run": id}), ("/breaks", {}), ("/show", {"id": id})),
        *(("/show", {"id": MARKUP}), ("/release", {"receipt": id}), ("/reports", {"name": MARKUP})),
        ("/sql", {"sql": f"SELECT $${MARKUP}$$"}),
    ]
    for path, query in pages:
        operator.goto(str(server.admin.build_request("GET", path, params=query).url))
        assert "<img>&lt;" in operator.inner_text("main"), path
        assert operator.locator("img").count() == 0


def test_no_page_is_wider_than_a_phone(auditor):
    auditor.set_viewport_size({"width": 390, "height": 800})
    for path in ("/", "/show?id=trip", "/holds", "/reports", "/sql"):
        auditor.goto(path)
        assert auditor.evaluate("document.documentElement.scrollWidth") <= 390, path
