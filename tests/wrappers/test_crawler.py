from pathlib import Path

from support import run_script

CRAWLER = Path(__file__).parents[2] / "examples" / "crawler.py"


def test_the_crawler_fetches_each_page_once_despite_the_failures():
    done = run_script(CRAWLER.read_text())
    assert (done.returncode, done.stderr) == (0, "")
    # One request a page, one more for each of seven failures, and one for the dead link.
    assert done.stdout.splitlines() == [
        "fetched 30 pages in 38 requests",
        "gave up on /gone: HTTP Error 404: Not Found",
    ]
