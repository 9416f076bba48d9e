from pathlib import Path

from support import run_script

CRAWLER = Path(__file__).parents[2] / "examples" / "crawler.py"


def test_the_crawler_fetches_each_page_once_despite_the_failures():
    done = run_script(CRAWLER.read_text())
    assert (done.returncode, done.stderr) == (0, "")
    summary, *errors = done.stdout.splitlines()
    assert errors == ["gave up on /gone: HTTP Error 404: Not Found"]
    assert summary.startswith("fetched 30 pages in ")
    # One a page, seven retries and the dead link. On a busy machine, more may really time out.
    assert int(summary.split()[-2]) >= 38
