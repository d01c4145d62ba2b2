"""Why a job failed, read from its launcher's output: a rank's own marked message, or else the signs of a crash."""

import json
import re
import signal

_MARK = "molmill error: "
_ENDED_TASK = re.compile(r"^srun: error: \S+ tasks? [\d,-]+: (?:Exited with exit code (\d+)|(.*))", re.MULTILINE)
_SIGNALS = {signal.strsignal(number): number for number in signal.Signals} | {"Out Of Memory": signal.SIGKILL}
_NO_START = re.compile(r"Fatal error in \w*Init.*(\n\S+\(\w+\)\.*:.*)*")


def first_to_end(code: int, output: str) -> tuple[int, str]:
    """The code of the first rank to fail, and the output without what Slurm says after that.

    srun ends the other ranks and gives the highest code. Its own lines can overtake the ranks' last ones.
    """
    if not (first := _ENDED_TASK.search(output)):
        return code, output
    if first[1]:
        code = int(first[1])
    elif number := _SIGNALS.get(first[2].removesuffix(" (core dumped)")):
        code = 128 + number
    return code, output[: first.end()] + re.sub(r"\n(srun|slurmstepd).*", "", output[first.end() :])


def known_cause(code: int, output: str) -> str | None:
    """Recognise a failed start of MPI, or a kill."""
    if stack := _NO_START.search(output):
        return f"MPI could not start: {stack[0].splitlines()[-1]}"
    if abs(code) % 128 == signal.SIGKILL or re.search(r"signal 9|oom.kill", output):
        return "a rank was killed (SIGKILL), by someone or for want of memory; run the same command again to resume"
    return None


def stderr_tail(code: int, output: str) -> str:
    """Give the exit code and the last lines that are not progress, for a failure without a known cause."""
    lines = [line for line in output.splitlines()[1:] if line.strip() and not re.match(r"rank \d+: made|=+$", line)]
    return f"its ranks ended with code {code}" + "".join(f"\n  {line}" for line in lines[-8:])


def error_line(message: str) -> str:
    """A message as one line that can be found again in a launcher's or Snakemake's output."""
    return f"{_MARK}{json.dumps(message, ensure_ascii=False)}\n"


def find_error(output: str) -> str | None:
    """Return the message of the first `error_line` in some output."""
    match = re.search(re.escape(_MARK) + r'("(?:[^"\\\n]|\\.)*")', output)
    return json.loads(match[1]) if match else None
