"""A program in any language as a mechanism. docs/programs.md has the protocol."""

import contextlib
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dpaudit.errors import Fault, UsageError
from dpaudit.sampling import dependencies, protocol, scripts
from dpaudit.sampling.descendants import Mark

MOST_SILENT_SECONDS = 60.0
MAX_ANSWER_BYTES = 2**27
_STDERR_BYTES = 2000
_BLOCK_BYTES = 2**16


class Program:
    """Each instance starts a process at its first call, and ends it when it is closed or collected.

    It never starts a second one, which would replay the first if the program seeds itself.
    """

    def __init__(self, command: str | Sequence[str], timeout: float | None = None) -> None:
        if sys.platform == "win32":
            raise UsageError(
                "--command needs Linux or macOS, since Windows cannot wait on several pipes at "
                "once. Run dpaudit under WSL, or call the program from a Python function."
            )
        self.words, self.timeout, self.folder = _words(command), timeout, os.getcwd()
        self.__name__ = shlex.join(self.words)
        self._process: _Process | None = None
        if shutil.which(self.words[0]) is None:
            raise UsageError(
                f"There is no program {self.words[0]!r}, or it is not executable. Write one in "
                "this folder as ./NAME, and a script with its interpreter, as in 'node noise.js'."
            )

    @property
    def files(self) -> list[Path]:
        """The program's code, and the files that it is given."""
        return list(map(Path, [*scripts.files_run_by(self.words), *self._files_in_arguments()]))

    def _files_in_arguments(self) -> list[str]:
        """Each file that an argument names, as in --config=FILE too."""
        parts = [part for word in self.words[1:] for part in (word, word.partition("=")[2])]
        return list(filter(os.path.isfile, parts))

    def __call__(self, data: Any, *, rng: np.random.Generator, n_runs: int, **params: Any) -> Any:
        request = protocol.request(data, n_runs, int(rng.integers(protocol.SAFE_INTEGERS)), params)
        first = self._process is None
        given = dependencies.uses_of(self._files_in_arguments()) if first else []
        self._process = self._process or _Process(self.words, self.folder)
        answer = self._process.exchange(request, self.timeout)
        if first:  # by now a wrapper has started the real program
            dependencies.note_process(self._process.pid, given)
        try:
            return protocol.outputs(answer, n_runs)
        except Fault as fault:
            raise self._process.fail(fault.message, fault.detail) from None

    def close(self) -> None:
        if self._process is not None:
            self._process.fail("The program has been closed.")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_process": None}


def _words(command: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))
    except (ValueError, TypeError) as error:
        raise UsageError(f"--command cannot be split into words: {error}.") from None
    if not words:
        raise UsageError("--command is empty. Give a program and its arguments.")
    return words


class _Process:
    """Serves all three pipes at once, so that a full one cannot block the program."""

    def __init__(self, words: list[str], folder: str) -> None:
        mark = Mark()
        try:
            self._child = child = subprocess.Popen(
                words,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder if os.path.isdir(folder) else None,  # a cluster's worker may lack it
                env=os.environ | mark.environment,
                start_new_session=True,  # its children end with it, and Ctrl-C is ours to handle
            )
        except OSError as error:
            raise Fault(f"The program could not be started: {error.strerror}.") from None
        self.pid = child.pid
        self.end = weakref.finalize(self, _end, child, mark)
        self._pipes = [pipe.fileno() for pipe in (child.stdin, child.stdout, child.stderr) if pipe]
        self._stderr_tail = b""
        self._failure: Fault | None = None
        for pipe in self._pipes:
            os.set_blocking(pipe, False)

    def exchange(self, request: bytes, timeout: float | None) -> bytearray:
        if self._failure is not None:
            raise self._failure
        stdin, stdout, stderr = self._pipes
        unsent, answer = memoryview(request), bytearray()
        deadline = time.monotonic() + (timeout or MOST_SILENT_SECONDS)
        with selectors.DefaultSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            selector.register(stdout, selectors.EVENT_READ)
            selector.register(stderr, selectors.EVENT_READ)
            while (left := deadline - time.monotonic()) > 0:
                ready = {key.fd for key, _ in selector.select(min(left, 3600))}
                if stderr in ready and not self._read_stderr():
                    selector.unregister(stderr)
                if stdout in ready:
                    if self._read_stdout(
                        answer, asked=not unsent, begun=len(unsent) < len(request)
                    ):
                        return answer
                    if timeout is None:
                        deadline = time.monotonic() + MOST_SILENT_SECONDS
                if stdin in ready:
                    try:
                        unsent = unsent[os.write(stdin, unsent) :]
                    except BrokenPipeError:
                        raise self._fail_as_ended() from None
                    if not unsent:
                        selector.unregister(stdin)
        how = f"took over {timeout:g}" if timeout else f"was silent for {MOST_SILENT_SECONDS:g}"
        raise self.fail(
            f"The program {how} seconds. End each answer with a line feed and flush it; if the "
            "program is only slow, give a longer --timeout."
        )

    def _read_stdout(self, answer: bytearray, *, asked: bool, begun: bool) -> bool:
        """Whether the answer is now whole. A stray line would pass for another input's answer."""
        block = os.read(self._pipes[1], _BLOCK_BYTES)
        if not block:
            raise self._fail_as_ended()
        answer += block
        _, newline, surplus = block.partition(b"\n")
        if surplus or not begun or (newline and not asked):
            raise self.fail(
                "The program wrote more than one line for a request. Write all outputs as one "
                "JSON array on one line, and anything else to stderr.",
                protocol.excerpt(answer),
            )
        if len(answer) > MAX_ANSWER_BYTES:
            raise self.fail(
                f"The program's answer is over the limit of {MAX_ANSWER_BYTES:,} bytes. End it "
                "with a line feed, or release smaller outputs."
            )
        return bool(newline)

    def _read_stderr(self) -> bool:
        """Keeps the end of stderr, and says whether there was more."""
        try:
            block = os.read(self._pipes[2], _BLOCK_BYTES)
        except BlockingIOError:
            return False
        self._stderr_tail = (self._stderr_tail + block)[-_STDERR_BYTES:]
        return bool(block)

    def _fail_as_ended(self) -> Fault:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        if (status := self._child.returncode) is None:
            how = "closed its input or output"
        elif status < 0:
            how = f"was ended by a signal ({signal.strsignal(-status)})"
        else:
            how = f"exited with status {status}"
        return self.fail(
            f"The program {how} before it had answered. It must answer each line of its input "
            "until that ends."
        )

    def fail(self, message: str, detail: str = "") -> Fault:
        """Ends the program. What it wrote goes in the detail, since that may quote its input."""
        if self._failure is not None:
            return self._failure
        for _ in range(16):  # empties the largest pipe, and ends though the program writes on
            self._read_stderr()
        self.end()
        tail = self._stderr_tail.decode(errors="replace").strip()
        stderr = f"The end of its stderr:\n{tail}" if tail else ""
        self._failure = Fault(message, f"{detail}\n{stderr}".strip())
        return self._failure


def _end(child: subprocess.Popen[bytes], mark: Mark) -> None:
    with child, contextlib.suppress(ProcessLookupError, PermissionError):
        mark.kill_all()
        os.killpg(child.pid, signal.SIGKILL)
