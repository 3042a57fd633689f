import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_file_that_the_architecture_page_names_exists():
    names = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    assert len(names) > 10
    assert [name for name in names if not (ROOT / "app/kindred" / name).exists()] == []
