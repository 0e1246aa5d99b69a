"""The fleet page in Chromium, over a scripted fleet in which much is wrong. Screenshots go to .cache/screenshots/."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import ActionChains, Keys

from fleet_page import FleetPage
from harness.gateway import Gateway
from harness.processes import free_port, wait_until
from harness.scripted_fleet import ScriptedFleet
from harness.scripted_job import SAVEPOINT, ScriptedJob

SQL = "insert-into_" + "default_catalog.default_database.sink," * 12
CRASHING = ScriptedJob("settle-invoices", "crashing")
REFUNDS = ScriptedJob("settle-refunds")
SPACED = ScriptedJob("Two  spaces")
SPACED_PATH = "s3://backups/two  spaces/savepoint-1"
ARCHIVED = ScriptedJob("of-yore", "failed-long-ago")
ACCENTS = "Z" + "\u0301\u0302\u0303" * 40


@pytest.fixture(scope="module")
def scripted():
    clusters = {
        "orders.shop": [CRASHING, ScriptedJob("enrich-clicks"), ScriptedJob(ACCENTS)],
        "ledger.payments": [ScriptedJob("book-payments", "stalled"), REFUNDS],
        "search.web": [ScriptedJob("index-products", "starved"), ScriptedJob("nightly-export", "failed")],
        "sql.web": [ScriptedJob(SQL + "eu"), ScriptedJob(SQL + "us"), SPACED],
        "old.web": [ScriptedJob(f"last-week-{n}", "failed-long-ago") for n in range(250)],
        "pool-10": [],
        "pool-9": [],
        "yesteryear": [ARCHIVED],
    }
    with ScriptedFleet(clusters) as started:
        savepoint = {"latest_ack_timestamp": 1, "external_path": SPACED_PATH}
        empty = {"taskmanagers": 0, "slots-total": 0, "slots-available": 0}
        started.bodies |= {
            ("sql.web", f"/jobs/{SPACED.id}/checkpoints/config"): {"interval": 2**63 - 1},
            ("sql.web", f"/jobs/{SPACED.id}/checkpoints"): {"latest": {"savepoint": savepoint}},
            ("pool-9", "/overview"): empty | {"flink-version": "1.9.3"},
            ("yesteryear", "/overview"): {"errors": ["Not found"]},
            ("yesteryear", "/config"): {"flink-version": "2.3.0", "features": {"web-history": True}},
        }
        yield started


def config_for(scripted: ScriptedFleet) -> dict:
    down = {"sessions.web": {"url": f"127.0.0.1:{free_port()}"}}
    return {"clusters": scripted.urls() | down, "fleet": {"poll_interval": "1s"}, "reload_interval": "200ms"}


@pytest.fixture(scope="module")
def fleet(scripted, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("page"), config_for(scripted)) as gateway:
        wait_until(lambda: gateway.metric("flink_gateway_job_problem") == 4, "the sick jobs to be named")
        wait_until(lambda: not gateway.api.get("/jobs?health=unknown").ok()["jobs"], "all jobs to be known")
        wait_until(lambda: gateway.metric("flink_gateway_job_restarts") >= 318, "the restarts to be counted")
        yield gateway


@pytest.fixture(scope="module")
def chromium():
    with FleetPage() as started:
        yield started


@pytest.fixture
def page(chromium, fleet):
    chromium.resize(1280)
    chromium.get(fleet.url)
    return chromium


def test_sick_jobs_come_first_with_their_reasons_and_old_failures_raise_nothing(page):
    assert set(page.texts("a.opens")[:4]) == {"settle-invoices", "book-payments", "index-products", "nightly-export"}
    page.wait_for_texts("#totals b", ["5", "4", "0", "9", "1", "9"])
    tabs = {link.text: link.get_attribute("href").rpartition("/")[2] for link in page.visible(".reason a")}
    assert tabs == {
        "Restart loop": "exceptions",
        "Checkpoints stalled": "checkpoints",
        "Tasks not running": "overview",
        "Failed": "exceptions",
    }
    page.wait_for_text("IllegalStateException: bad <b>record</b>", "Checkpoint expired", "0 of 8 slots are free")
    targets = page.execute_script("return [...document.links].map(link => link.getAttribute('href'))")
    assert [target for target in targets if not target.startswith(("./", "clusters/"))] == [], "all are relative"
    page.screenshots("page")


def test_long_lists_page_and_columns_sort_and_the_url_holds_the_view(page):
    page.click("[rel=next]")
    page.wait_for_text("51–100 of 260")
    page.refresh()
    page.wait_for_text("51–100 of 260")

    page.click("#jobs th a", "Restarts")
    page.wait(lambda: page.texts("a.opens")[0] == "settle-invoices", "the most restarts to come first")
    assert page.current_url.endswith("/?sort=restarts")
    page.back()
    page.wait_for_text("51–100 of 260")


def test_a_tile_filters_and_the_filter_shows_and_survives_enter(page, fleet):
    page.click("#totals a", "sick")
    page.wait_for_text("health: sick")
    page.visible("input[name=q]")[0].send_keys("settle", Keys.ENTER)
    page.wait_for_jobs("settle-invoices")
    page.click(".chip", "health")
    page.wait_for_jobs("settle-invoices", "settle-refunds")

    page.get(f"{fleet.url}/?state=restarting")
    page.wait_for_text("No job matches", "state: restarting")


@pytest.mark.parametrize(
    ("search", "jobs", "clusters"),
    [
        ("settle orders", ["settle-invoices"], ["orders.shop"]),
        ("fail search", ["nightly-export"], ["search.web"]),
        ("down", [], ["sessions.web"]),
        ("*.payments", ["book-payments", "settle-refunds"], ["ledger.payments"]),
        ("1.20", ["book-payments", "settle-refunds"], ["ledger.payments"]),
        (f"https://flink.example.com/#/job/running/{CRASHING.id}/overview", ["settle-invoices"], ["orders.shop"]),
        (f"{CRASHING.id},", ["settle-invoices"], ["orders.shop"]),
        (f"{CRASHING.id}, {REFUNDS.id}", ["settle-invoices", "settle-refunds"], ["ledger.payments", "orders.shop"]),
        ('"settle-invoices"', ["settle-invoices"], ["orders.shop"]),
        ('"two  spaces"', [SPACED.name], ["sql.web"]),
        ("archived", [ARCHIVED.name], ["yesteryear"]),
        ("off", [SPACED.name], ["sql.web"]),
        ("no checkpointing", [SPACED.name], ["sql.web"]),
    ],
)
def test_the_search_finds(page, search, jobs, clusters):
    page.visible("input[name=q]")[0].send_keys(search)

    page.wait_for_jobs(*jobs)
    page.wait(lambda: page.cluster_names() == clusters, f"the clusters {clusters}")


def test_the_panel_opens_and_closes_by_keyboard_and_copies_the_savepoint(page):
    ActionChains(page).send_keys("/", "invoices", Keys.ENTER).perform()
    page.wait_for_jobs("settle-invoices")
    page.visible("a.opens")[0].send_keys(Keys.ENTER)
    page.wait(lambda: page.switch_to.active_element.get_attribute("id") == "panel", "the panel to have the focus")
    page.wait_for_text(SAVEPOINT, "Orders.java:15")
    assert len(page.texts("#panel rect.good")) >= 10 and len(page.texts("#panel path")) >= 4
    page.screenshots("page-panel")

    page.visible("#panel button")[0].send_keys(Keys.ENTER)
    ActionChains(page).send_keys(Keys.ESCAPE).perform()
    page.wait(lambda: page.switch_to.active_element.text == "settle-invoices", "the focus to return")
    assert page.clipboard() == SAVEPOINT


def test_copy_keeps_every_space(page, fleet):
    page.get(f"{fleet.url}/?job={SPACED.id}&on=sql.web")
    page.wait(lambda: page.visible("#savepoint button"), "the savepoint")[0].send_keys(Keys.ENTER)
    assert page.clipboard() == SPACED_PATH


def test_letters_typed_while_a_response_is_on_its_way_are_searched_for(page):
    # A hidden page has no regular update, which would make up for a lost search.
    page.execute_script("""
        Object.defineProperty(document, "hidden", { value: true });
        const field = document.querySelector("input[name=q]");
        const quickFetch = fetch;
        window.fetch = async (...request) => {
          const response = await quickFetch(...request);
          if (field.value === "settle") {
            await new Promise((resolve) => setTimeout(resolve, 80));
            field.value = "settle-ref";
            field.dispatchEvent(new Event("input"));
          }
          return response;
        };
    """)
    page.fill("q", "settle")
    page.wait_for_jobs("settle-refunds")


def test_the_panel_keeps_its_job_whatever_the_lists_show(page, fleet):
    page.click("a.opens", "settle-invoices")
    page.wait_for_text("Last exception")
    page.click("#jobs .cluster a", "ledger.payments")
    page.wait_for_jobs("book-payments", "settle-refunds")
    page.wait_for_texts("#panel h2", ["settle-invoices"])

    page.get(f"{fleet.url}/?q=yore&job={ARCHIVED.id}&on=yesteryear")
    page.click(".chip", "search")
    page.wait_for_text("settle-invoices")
    page.wait_for_texts("#panel h2", [ARCHIVED.name])


def test_a_job_that_is_not_where_a_link_says_is_searched_for_everywhere(page, fleet):
    page.get(f"{fleet.url}/?cluster=sql.web&job={CRASHING.id}&on=sql.web")
    page.click("#panel a", "Search for its id")
    page.wait_for_jobs("settle-invoices")


def test_next_comes_before_the_rows_and_keeps_the_focus_to_the_last_page(page):
    ActionChains(page).send_keys("/").perform()
    for _ in range(20):
        if page.focused() != "Next →":
            ActionChains(page).send_keys(Keys.TAB).perform()
    for first in (51, 101, 151, 201, 251):
        assert page.focused() == "Next →"
        ActionChains(page).send_keys(Keys.ENTER).perform()
        page.wait_for_text(f"{first}–")
    assert page.focused() == "← Previous"


@pytest.mark.parametrize("width", [1280, 800, 390])
def test_the_focus_never_goes_behind_the_panel(page, fleet, width):
    page.resize(width)
    page.get(f"{fleet.url}/?q=invoices&job={CRASHING.id}&on=orders.shop")
    is_covered = """
        const [focused, panel] = [document.activeElement, document.querySelector("#panel")];
        const isBeside = focused.getBoundingClientRect().right <= panel.getBoundingClientRect().left;
        return focused !== document.body && !panel.contains(focused) && !isBeside;
    """
    for _ in range(20):
        ActionChains(page).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
        assert not page.execute_script(is_covered), page.focused()


def test_names_and_versions_sort_as_people_read_them_and_each_table_by_itself(page, fleet):
    page.get(f"{fleet.url}/?cluster=ledger.payments,orders.shop,sql.web,pool-*&sort=name")
    by_name = page.texts("#jobs a.opens")
    assert by_name.index("enrich-clicks") < by_name.index(SPACED.name)

    page.click("#clusters th a", "Flink")
    page.wait(lambda: page.texts("#clusters .version")[:3] == ["1.9.3", "1.20.5", "2.3.0"], "the oldest Flink first")
    page.click("#clusters th a", "Cluster")
    page.wait(lambda: page.cluster_names()[2:4] == ["pool-9", "pool-10"], "the clusters by name")
    assert page.texts("#jobs a.opens") == by_name

    page.get(f"{fleet.url}/?cluster=old.web&sort=name")
    assert page.texts("#jobs a.opens")[:12] == [f"last-week-{n}" for n in range(12)]


def test_a_new_view_starts_at_its_top_and_back_returns_to_the_old_place(page):
    page.execute_script("scrollTo(0, 1500)")
    page.click("#jobs .cluster a", "old.web")
    page.wait_for_text("1–50 of 250")
    assert page.scrolled() == 0

    page.back()
    page.wait_for_text("1–50 of 260")
    assert page.scrolled() == 1500

    page.click("table + .pager [rel=next]")
    page.wait_for_text("51–100 of 260")
    assert abs(page.box_of("#job-list")["top"]) < 30


def test_a_cluster_with_no_taskmanager_is_not_green(page):
    page.wait_for_texts("#cluster-pool-9 .state.wary", ["NO TASKMANAGER"])
    page.wait_for_texts("#cluster-pool-10 .state.good", ["UP"])


@contextmanager
def a_newcomer(scripted: ScriptedFleet, fleet: Gateway) -> Iterator[None]:
    """Its name puts it above the other rows."""
    scripted.clusters["orders.shop"].append(ScriptedJob("a-newcomer"))
    try:
        wait_until(lambda: "a-newcomer" in fleet.api.get("/jobs/overview").text, "the new job to be listed")
        yield
    finally:
        scripted.clusters["orders.shop"][-1] = ScriptedJob("a-newcomer", "failed-long-ago")
        wait_until(lambda: fleet.api.get("/jobs?name=newcomer&state=failed").ok()["jobs"], "the new job to end")
        scripted.clusters["orders.shop"].pop()
        wait_until(lambda: "a-newcomer" not in fleet.api.get("/jobs/overview").text, "the new job to be gone")


def test_updates_go_on_after_a_click_on_an_id_and_keep_the_selection(page, fleet, scripted):
    page.get(f"{fleet.url}/?cluster=orders.shop&sort=name")
    next(code for code in page.visible("#jobs code") if code.text == CRASHING.id).click()
    with a_newcomer(scripted, fleet):
        page.wait_for_text("a-newcomer")
    assert page.execute_script("return getSelection().toString()").strip() == CRASHING.id


def test_an_update_keeps_the_focus_the_scroll_and_a_click(page, fleet, scripted):
    page.get(f"{fleet.url}/?cluster=orders.shop&sort=name&job={CRASHING.id}&on=orders.shop")
    (link,) = (link for link in page.visible("a.opens") if link.text == "enrich-clicks")
    page.execute_script("arguments[0].focus(); document.querySelector('#panel pre').scroll(0, 50)", link)
    with a_newcomer(scripted, fleet):
        page.update()
        page.wait_for_text("a-newcomer", "Updated ")
        assert page.switch_to.active_element == link
        assert page.execute_script("return document.querySelector('#panel pre').scrollTop") == 50

        # However slow this machine is, the press does not outlast the page's patience.
        page.execute_script("const now = Date.now(); Date.now = () => now")
        ActionChains(page).click_and_hold(link).perform()

    page.update()
    assert "a-newcomer" in page.text(), "the rows must not move under the pointer"
    ActionChains(page).release().perform()
    page.wait(lambda: page.texts("#panel h2") == ["enrich-clicks"], "the click to open its job")


def test_at_phone_width_all_fits_and_trouble_is_on_the_first_screen(page):
    page.resize(390, 844)
    page.refresh()

    assert page.execute_script("return document.documentElement.scrollWidth") == 390
    assert "sessions.web" in page.texts("#troubled li")[0] and page.box_of("#jobs .reason")["bottom"] < 844
    page.click("a.opens", "book-payments")
    page.wait_for_text(SAVEPOINT)
    assert page.box_of("#panel")["width"] == 390


def test_long_names_keep_their_ends_and_accents_stay_in_their_cell(page):
    assert sorted(name[-7:] for name in page.texts("a.opens") if name.startswith("insert")) == ["sink,eu", "sink,us"]
    cell = next(cell for cell in page.visible("#jobs td.name") if cell.text.startswith(("Z", "Ź")))
    assert cell.value_of_css_property("overflow-y") == "hidden"


class SignedOut(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(401, "Please sign in")


def test_a_lost_gateway_shows_at_any_scroll_and_a_401_leads_to_signing_in(page, scripted, tmp_path):
    with Gateway(tmp_path, config_for(scripted)) as gateway:
        page.get(gateway.url)
        page.execute_script("scrollTo(0, document.body.scrollHeight)")
    page.wait_for_text("The gateway does not respond", "settle-invoices")
    assert page.execute_script("return scrollY") > 0
    assert 0 < page.box_of("#offline")["top"] < page.execute_script("return innerHeight")

    with ThreadingHTTPServer(("127.0.0.1", gateway.port), SignedOut) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.wait_for_text("Please sign in")
        server.shutdown()
    assert "settle-invoices" not in page.text()
