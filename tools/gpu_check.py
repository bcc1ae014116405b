"""Everything that only a real GPU can show, in under eight minutes, as one JSON file.

It runs offline from a checkout that is not installed. It needs torch, numpy, safetensors, click,
pytest, cuda-bindings and g++, and unpacks pycuda from the folder that make gpu-wheels fills.
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 470
# Both tilings, both precisions and every kernel, but small: a sanitizer is a hundred times slower.
SANITIZED_TESTS = "edges_of_both_tilings or changing_size"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/gpu", "-m", "not slow"]
FIND_GPU = "from gla.kernels.cuda.gpu import Gpu; gpu = Gpu(0); print(gpu.name, gpu.architecture)"
REPORT_START = b'{\n "default model"'

Result = dict[str, Any]


class Check:
    def __init__(self, work: Path, wheels: Path) -> None:
        self._work, self._deadline = work, time.monotonic() + TOTAL_SECONDS
        self._packages = work / "packages"
        if not importlib.util.find_spec("pycuda"):
            for wheel in wheels.glob("*.whl"):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(self._packages)
        self._sanitizer = shutil.which("compute-sanitizer") or _unpack_sanitizer(wheels, work)
        search_path = [str(ROOT), os.environ.get("PYTHONPATH", ""), str(self._packages)]
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "GLA_CACHE_DIR": str(work / "cache"),
            "GLA_TEST_CUBINS": str(work / "cache"),
        }

    def run(self, command: list[Any], most_seconds: int) -> Result:
        start = time.monotonic()
        limit = min(most_seconds, self._deadline - start)
        try:
            done = subprocess.run(
                command,
                cwd=ROOT,
                env=self._environment,
                timeout=limit,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            status, output = "failed" if done.returncode else "passed", done.stdout
        except subprocess.TimeoutExpired as error:
            status, output = "timed out", error.stdout or b""
        seconds = round(time.monotonic() - start, 1)
        return {
            "status": status,
            "seconds": seconds,
            "output": output.decode(errors="replace")[-6000:],
        }

    def build(self) -> Result:
        kernels = ROOT / "gla" / "kernels"
        flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-ffp-contract=off"]
        return self.run(
            ["g++", *flags, *kernels.rglob("*.cpp"), "-o", kernels / "_native.abi3.so"], 90
        )

    def gpu(self) -> Result:
        return self.run([sys.executable, "-c", FIND_GPU], 30)

    def tests(self) -> Result:
        report = self._work / "tests.xml"
        result = self.run([*PYTEST, f"--junitxml={report}"], 170)
        if report.exists():
            result["not_run"] = {
                case.get("name"): f"{skip.get('message')} {skip.text or ''}"[-200:]
                for case in ElementTree.parse(report).iter("testcase")
                for skip in case.iter("skipped")
            }
        return result

    def benchmark(self) -> Result:
        rows = self._work / "benchmark.json"
        command = [
            "-m",
            "gla.cli.bench",
            "decoder",
            "--device",
            "cuda",
            "--repeats",
            "30",
            "--json",
            rows,
        ]
        result = self.run([sys.executable, *command], 120)
        return result | (json.loads(rows.read_text()) if rows.exists() else {})

    def sanitize(self, tool: str) -> Result:
        if not self._sanitizer:
            return {
                "status": "not run",
                "output": "compute-sanitizer is neither on PATH nor beside the wheels",
            }
        command = [
            self._sanitizer,
            "--tool",
            tool,
            "--error-exitcode",
            "1",
            "--report-api-errors",
            "no",
        ]
        return self.run([*command, *PYTEST, "-k", SANITIZED_TESTS], 90)


def _unpack_sanitizer(wheels: Path, work: Path) -> str | None:
    if (archive := wheels / "compute-sanitizer.tar.gz").exists():
        shutil.unpack_archive(archive, work, filter="data")
    return shutil.which("compute-sanitizer", path=work / "compute-sanitizer")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheels", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    if options.output.exists() and not options.output.read_bytes().startswith(REPORT_START):
        parser.error(f"{options.output} is not a report of this check, so it is never overwritten")
    options.output.parent.mkdir(parents=True, exist_ok=True)

    results: dict[str, Result] = {
        "default model": {"status": "not run", "output": "it needs downloads; see docs/gpu.md"}
    }
    with tempfile.TemporaryDirectory() as work:
        check = Check(Path(work), options.wheels)
        steps: dict[str, Callable[[], Result]] = {
            "gpu": check.gpu,
            "build": check.build,
            "tests": check.tests,
            "benchmark": check.benchmark,
            "memcheck": lambda: check.sanitize("memcheck"),
            "racecheck": lambda: check.sanitize("racecheck"),
        }
        for name, step in steps.items():
            unmet = [
                n
                for n in ("gpu", "build")
                if results.get(n, {}).get("status", "passed") != "passed"
            ]
            results[name] = (
                {"status": "not run", "output": f"{unmet[0]} failed"} if unmet else step()
            )
            last_line = "".join(results[name]["output"].strip().splitlines()[-1:])
            print(f"{name}: {results[name]['status']}  {last_line}", flush=True)
            options.output.write_text(json.dumps(results, indent=1) + "\n")
    return any(result["status"] not in ("passed", "not run") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
