"""pycocoevalcap's two Java programs, run with its flags.

Its own wrappers are not used. They write files into site-packages, depend on the locale, lose their
place at a carriage return, and hang when Java dies.
"""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.meteor import meteor
from pycocoevalcap.tokenizer import ptbtokenizer

from gla.errors import GlaError, one_line

_JAVA_FLAGS = ("-Xmx2G", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US")
_TOKENIZER = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
_METEOR = Path(meteor.__file__).with_name(meteor.METEOR_JAR)
METEOR_FLAGS = ("-", "-", "-stdio", "-l", "en", "-norm")
_FIELD = " ||| "
# Of METEOR's counts: the lengths of caption and reference, then at the end its chunks and matches.
_LENGTHS, _CHUNKS, _MATCHES = slice(0, 2), -3, slice(-2, None)


def find_java() -> str:
    if java := shutil.which("java"):
        return java
    raise GlaError(
        "scoring needs Java, which runs pycocoevalcap's tokenizer and METEOR, and there is no java "
        "on PATH; install a runtime, such as with: apt install default-jre-headless"
    )


def tokenize(texts: Sequence[str]) -> list[str]:
    """Each text in lower case, as Penn Treebank tokens without the punctuation."""
    program = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    done = subprocess.run(
        [find_java(), *_JAVA_FLAGS, "-cp", _TOKENIZER, *program],
        input="".join(one_line(text) + "\n" for text in texts).encode(errors="replace"),
        capture_output=True,
        check=False,
    )
    lines = done.stdout.decode(errors="replace").split("\n")[:-1]
    if done.returncode or len(lines) != len(texts):
        raise _failure("tokenizer", done.stderr or done.stdout)
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in lines
    ]


class Meteor:
    """METEOR 1.5. Its score is a function of counts that add up over a set of captions."""

    def __init__(self) -> None:
        """It takes seconds to load its paraphrases, so keep it for all the captions to score."""
        command = [find_java(), *_JAVA_FLAGS, "-jar", str(_METEOR), *METEOR_FLAGS]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._java: Any = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=self._errors)

    def close(self) -> None:
        self._java.kill()
        self._java.communicate()
        self._errors.close()

    def counts(self, caption: str, references: Sequence[str]) -> NDArray[np.float64]:
        texts = (text.replace(_FIELD.strip(), "") for text in (*references, caption))
        (counts,) = self._ask(["SCORE", *texts], replies=1)
        return counts

    def scores(self, counts: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
        """The score of each row of counts, and that of all rows as one set."""
        rows = (" ".join(map(str, row)) for row in counts.tolist())
        scores = np.concatenate(self._ask(["EVAL", *rows], replies=len(counts) + 1))
        return scores[:-1], float(scores[-1])

    @staticmethod
    def summable(counts: NDArray[np.float64]) -> NDArray[np.float64]:
        """In a set, METEOR does not count the one chunk of a caption that matches in full."""
        is_full = (counts[:, _LENGTHS] == counts[:, _MATCHES]).all(1) & (counts[:, _CHUNKS] == 1)
        counts = counts.copy()
        counts[is_full, _CHUNKS] = 0
        return counts

    def _ask(self, fields: Sequence[str], replies: int) -> list[NDArray[np.float64]]:
        with contextlib.suppress(BrokenPipeError):  # the missing reply is reported below
            self._java.stdin.write((_FIELD.join(fields) + "\n").encode())
            self._java.stdin.flush()
        return [self._reply() for _ in range(replies)]

    def _reply(self) -> NDArray[np.float64]:
        line = self._java.stdout.readline()
        try:
            return np.array([float(number) for number in line.split(b" ")])
        except ValueError:
            self._errors.seek(0)
            raise _failure("METEOR", line + self._errors.read()) from None


def _failure(program: str, output: bytes) -> GlaError:
    said = one_line(output.decode(errors="replace"))[:300] or "no message"
    return GlaError(
        f"Java failed to run pycocoevalcap's {program} ({said}); check that `java -version` works "
        "and that 2 GB of memory are free"
    )
