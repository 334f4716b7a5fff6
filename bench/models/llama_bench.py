"""Any build of llama.cpp or of a fork, timed by its own llama-bench."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

from bench.harness.contest import Unavailable
from bench.harness.races import TESTS


class LlamaBench:
    """Of several commands, such as a fork's with and without repacking, the fastest is kept."""

    def __init__(self, commands: list[str], path: Path, threads: int, test: str) -> None:
        count, at_once = TESTS[test]
        prompt, answer = (count, 0) if at_once else (0, count)
        # A first repetition touches the buffers, as gg's trial does.
        options = f"-p {prompt} -n {answer} -t {threads} -fa 1 -r {1 + at_once} -o json".split()
        self._arguments = ["-m", str(path), *options]
        self._command = min(commands, key=self._seconds) if commands[1:] else commands[0]

    @property
    def spelling(self) -> str:
        return shlex.join(["llama-bench", *shlex.split(self._command)[1:]])

    def __call__(self) -> float:
        return self._seconds(self._command)

    def _seconds(self, command: str) -> float:
        arguments = [*shlex.split(command), *self._arguments]
        done = subprocess.run(arguments, capture_output=True, errors="replace", check=False)
        if done.returncode:
            raise Unavailable(f"{shlex.join(arguments)} failed:\n{done.stderr[-1000:]}")
        return float(min(min(run["samples_ns"]) for run in json.loads(done.stdout))) / 1e9


def is_runnable(command: str) -> bool:
    return any(map(shutil.which, shlex.split(command)[:1]))
