"""Tests that following a guide fails when its commands fail or print something else than the guide shows."""

import os

import pytest

from tests.support import guides

GUIDE = """
```yaml
# job.yaml
word: hello
```

```sh
word=$(sed -n 's/word: //p' job.yaml)
```

```sh
echo "web1   $word after 12s"; echo "web2 ok"
```

```text
web1 hello after 3s
web2 ...
```
"""


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.setattr(guides, "ROOT", tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/guide.md").write_text(GUIDE)
    return lambda *replace: guides.follow("guide", tmp_path, os.environ, replace)


def test_files_are_saved_and_variables_reach_the_next_block(follow):
    assert follow() == "web1   hello after 12s\nweb2 ok\n"


@pytest.mark.parametrize(
    "change", [("word: hello", "word: bye"), ('echo "web2 ok"', "true"), ('echo "web2 ok"', 'false; echo "web2 ok"')]
)
def test_other_output_or_a_failed_command_fails_the_guide(follow, change):
    with pytest.raises(AssertionError):
        follow(change)
