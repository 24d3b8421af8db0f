"""Running the real command line on a machine whose driver the test chooses."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from support.forker import run_forked


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def complaints(self):
        """The lines on stderr, less those of progress, which a busy machine brings out."""
        return [line for line in self.stderr.splitlines() if not line.endswith(" ...")]

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]

    @property
    def locked(self):
        """The versions that a solve chose, by name."""
        assert self.status == 0, self.output
        return {each["name"]: each["version"] for each in self.json["targets"][0]["packages"]}

    @property
    def refusal(self):
        assert (self.status, self.json["targets"]) == (1, []), self.output
        return self.json["findings"][0]

    @property
    def remedies(self):
        """A refusal, less the pointer to --relax that ends the fix wherever there are pins."""
        lines = self.refusal["fix"].split("\n")
        return self.refusal | {"fix": "\n".join(line for line in lines if "--relax" not in line)}

    def finding(self, code):
        return next(each for each in self.json["findings"] if each["code"] == code)


class Machine:
    """Starts with a driver that sees no GPU, whatever the real machine has."""

    def __init__(self, folder, cache, stub_dir, bytecode=None):
        self.folder = folder
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_", "CUDA"))}
        self.env = {
            **kept,
            "LD_LIBRARY_PATH": str(stub_dir),
            "CUDALOCK_CACHE_DIR": str(cache),
            "CUDALOCK_TORCH_INDEX": "off",
            "PIP_CONFIG_FILE": os.devnull,
            "UV_NO_CONFIG": "1",
            "UV_CACHE_DIR": str(cache / "uv"),
            "UV_PYTHON_DOWNLOADS": "never",
        }
        # Compiling cudalock afresh for each command would double the time of the tests.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env["PYTHONPYCACHEPREFIX"] = str(bytecode or stub_dir / "bytecode")
        self.plug()

    def plug(self, *gpus, driver="580.65.06", cuda="13.0"):
        """Each GPU is (name, capability), or (name, capability, NVML error code)."""
        self.env = {k: v for k, v in self.env.items() if not k.startswith("STUB_")}
        major, minor = map(int, cuda.split("."))
        self.env.update(STUB_DRIVER=driver, STUB_CUDA=str(major * 1000 + minor * 10))
        for index, (name, capability, *error) in enumerate(gpus):
            self.env[f"STUB_GPU{index}"] = f"{capability.replace('.', ' ')} {sum(error)} {name}"

    def run(self, *arguments, **env):
        arguments, env = list(map(str, arguments)), {**self.env, **env}
        outcome = run_forked(arguments, self.folder, env)
        if outcome is None:
            done = subprocess.run(
                [sys.executable, "-m", "cudalock", *arguments],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=3600,
            )
            outcome = done.returncode, done.stdout, done.stderr
        assert "Traceback" not in outcome[2], outcome[2]
        return Result(*outcome)
