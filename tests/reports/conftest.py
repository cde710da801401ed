import pytest

from tests.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens a file, which must raise no error and ask for no other."""
    contexts, errors, requests = [], [], []

    def opened(path, locale="en-GB", **options):
        size = {"width": 1100, "height": 620}
        contexts.append(browser.new_context(locale=locale, viewport=size, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(10_000)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert (errors, len(requests)) == ([], len(contexts))
