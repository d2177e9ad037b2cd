"""Programs whose data holds a marker, which no report may repeat."""

import json
from textwrap import dedent

SECRET = "Zelda Quixby zq7@example.org"
PRELUDE = "import numpy as np\ntext = open('data.txt').read()\n"


def check_no_leak(miscast, folder, source, rule):
    (folder / "data.txt").write_text(SECRET)
    (folder / "program.py").write_text(PRELUDE + dedent(source))
    outcome = miscast("run", "--format", "sarif", "--output", "out.sarif", "program.py")
    assert [each["rule"] for each in outcome.findings] == ([rule] if rule else []), outcome.findings
    told = json.dumps(outcome.report) + (folder / "out.sarif").read_text()
    assert [word for word in ("Zelda", "Quixby", "zq7", "example.org") if word in told] == [], told
    return outcome
