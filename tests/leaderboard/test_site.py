import pytest
from browser import browser_page
from made_up_submissions import certainty, save_all, seeds

import robbench

MARKUP = "</script><img src=x onerror=alert(1)><b>x</b>"


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        yield page
        assert page.errors == page.refused == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    board = [
        *seeds("sharp", [890, 900, 910], leakage=0.06),
        *seeds("robust", [895, 905, 915], leakage=0.01),
        *seeds(MARKUP, [10_000, 10_100], leakage=0.03),
        *seeds("sharp", [1000], scenario="ft+mt@10", leakage=0.11),
        *seeds("sharp", [400], changes={"tier": "small", "samples": 10_000}),
        certainty("dpf", 2, 5e-4),
    ]
    return robbench.write_site(folder / "out", [save_all(folder / "in", board)], alone=True)


@pytest.fixture
def page(browser, site):
    browser.set_viewport_size({"width": 1400, "height": 900})
    browser.goto("about:blank")
    browser.goto(site.as_uri())
    return browser


def narrowed(page):
    page.select_option("#tier", "tiny")
    page.select_option("#scenario", "ft+mt@5")
    return page


def methods(page):
    return page.locator("#board .name").all_text_contents()


def test_filters_narrow_the_board_and_survive_a_reload(page):
    assert page.locator("#board section").count() == 3
    page.select_option("#tier", "tiny")
    assert page.locator("#board section").count() == 2
    page.select_option("#scenario", "ft+mt@10")
    page.reload()
    assert methods(page) == ["sharp"]
    page.select_option("#track", "certainty")
    assert methods(page) == ["made-up (dpf)"]
    assert "57.69" in page.inner_text("#reported")


def test_sorting_is_by_number_and_ranks_stay_with_their_rows(page):
    assert methods(narrowed(page)) == ["sharp", "robust", MARKUP]
    page.get_by_role("button", name="outlier_ratio").click()
    assert methods(page) == ["robust", MARKUP, "sharp"]
    assert page.locator("#board td:first-child").all_text_contents() == ["=1", "3", "=1"]
    page.get_by_role("button", name="outlier_ratio").click()
    assert methods(page) == ["sharp", MARKUP, "robust"]
    page.get_by_role("button", name="fd_dinov2").click()
    assert methods(page) == ["sharp", "robust", MARKUP]
    assert "900 ± 25" in page.inner_text("#board")


def test_markup_in_a_name_is_shown_as_text(page):
    assert MARKUP in narrowed(page).inner_text("#board table")
    assert MARKUP in page.inner_text(".quality-plot figcaption")
    assert page.locator("b, img").count() == 0


def test_the_plots_put_points_where_their_scores_say(page):
    def centres(plot):
        circles = page.locator(f"{plot} circle").all()
        return [(float(circle.get_attribute("cx")), float(circle.get_attribute("cy"))) for circle in circles]

    narrowed(page)
    sharp, robust, poor = centres(".quality-plot")
    assert (poor[0] - sharp[0]) / (robust[0] - sharp[0]) == pytest.approx(9150 / 5)
    assert (robust[1] - sharp[1]) / (poor[1] - sharp[1]) == pytest.approx(5 / 3)
    at_five, at_ten, *_ = centres(".ratio-plot")
    assert at_ten[0] > at_five[0] and at_ten[1] < at_five[1]


def test_a_phone_scrolls_the_tables_and_not_the_page(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator(".quality-plot svg").first.bounding_box()["width"] > 300


def test_the_official_board_shows_its_pictures(browser, tmp_path):
    browser.goto(robbench.write_site(tmp_path).as_uri())
    widths = browser.locator("#board img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert widths and all(widths)


def test_somebody_s_own_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(robbench.RobbenchError, match="--out"):
        robbench.write_site(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
