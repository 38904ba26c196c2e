import subprocess
import sys

import pytest

from bayesseq import InputError
from bayesseq.support.parallel import map_tasks

SCRIPT = """
import os
from bayesseq.support.parallel import map_tasks

def describe(number):
    return number**2, os.getpid(), os.environ.get("BAYESSEQ_THREADS")

print("started")
squares, processes, threads = zip(*map_tasks(describe, range(5), workers=2))
print(squares, os.getpid() in processes, set(threads))
"""


def test_the_default_runs_here_in_order():
    seen = []
    assert list(map_tasks(lambda task: seen.append(task) or -task, [3, 1, 2])) == [-3, -1, -2]
    assert seen == [3, 1, 2]


def test_workers_need_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["started", "(0, 1, 4, 9, 16) False {'1'}"]


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 1.5}, {"client": "cluster"}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        map_tasks(abs, [1], **options)
