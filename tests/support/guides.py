"""Follows a guide of the manual as a reader would, and compares the output with what the guide shows.

A guide is read from top to bottom, and its fenced blocks mean the following:

- A block whose first line is a comment with a file name, such as `# nightly.yaml`, is saved as that file.
- An `sh` block is run, and must succeed. All blocks share their shell variables and their working directory. A command
  that is meant to fail is followed by `|| echo "exit code $?"`.
- A `text` block shows output of the `sh` block before it. Its lines must appear in that output, in the same order.
  `...` stands for anything, and values that change from run to run, such as times, are not compared.
- A block after a line `<!-- Not run: REASON -->` is skipped.
"""

import re
import subprocess

from hack.kubernetes import ROOT
from tests.support.stack import COLOUR

BLOCK = re.compile(r"^(<!-- Not run: .+ -->\n+)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
FILE_NAME = re.compile(r"# (\S+\.\w+)\n")
VARYING = (
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?(\.\d+)?Z?",  # A time
    r"\b(\d+(\.\d+)? ?(ms|s|m|h|d) ?)+\b",  # A duration or an age
    r"\b[0-9a-f]{7,}(-[0-9a-f]{4,})*\b",  # A commit or a uid
)


def _normalize(text, varying):
    text = COLOUR.sub("", text)
    for pattern in varying:
        text = re.sub(pattern, " ? ", text)
    return [" ".join(line.split()) for line in re.sub(r"\*{3,}", "***", text).splitlines() if line.strip()]


def assert_shown(expected, output, varying=()):
    """Asserts that each line of `expected` appears in `output`, in the same order."""
    remaining = iter(_normalize(output, (*varying, *VARYING)))
    for line in _normalize(expected, (*varying, *VARYING)):
        pattern = re.compile(".*".join(re.escape(part.strip()) for part in line.split("...")))
        assert line == "..." or any(map(pattern.fullmatch, remaining)), f"the guide shows {line!r}, but got:\n{output}"


def follow(page, folder, env, replace=(), varying=(), sections=None):
    """Follows docs/PAGE.md in `folder`, and returns everything that its commands printed.

    `replace` has pairs of texts. Each replaces a value that a reader would fill in, such as a host name, with the test's
    own. `varying` has patterns for more output that changes from run to run. `sections` names the `##` sections to
    follow, and the default is the whole page.
    """
    text = (ROOT / "docs" / f"{page}.md").read_text()
    for old, new in replace:
        assert old in text, f"the guide no longer contains {old!r}"
        text = text.replace(old, new)
    if sections:
        text = "".join(text.split(f"\n## {title}\n")[1].partition("\n## ")[0] for title in sections)
    state, outputs = folder / ".shell-state", []
    state.touch()
    for skipped, language, block in BLOCK.findall(text):
        if skipped:
            continue
        if language == "text":
            assert_shown(block, outputs[-1], varying)
        elif language == "sh":
            outputs.append(_run(block, folder, env, state))
        elif name := FILE_NAME.match(block):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(block)
    assert outputs, "the guide has no commands"
    return "".join(outputs)


def _run(commands, folder, env, state):
    """Runs one block. `set -a` exports its variables, so that `export -p` can save them for the next block."""
    script = f'set -aeo pipefail\nsource {state}\n{commands}\n(export -p; printf "cd %q\\n" "$PWD") >{state}'
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    result = subprocess.run(["bash", "-c", script], cwd=folder, env=env, text=True, **streams)
    assert result.returncode == 0, f"{commands}\nfailed with exit code {result.returncode}:\n{result.stdout}"
    return result.stdout
