"""`run --with` beside a lock that has conda packages."""

from support.conda import pure_package


def test_with_keeps_the_locks_conda_packages_or_says_which_moved(solve, forge, machine):
    pure_package(forge, "addon", "1.0", ["numpy"])
    pure_package(forge, "addon", "2.0", ["numpy <2"])
    assert solve("conda:numpy", "none").locked["numpy"] == "2.4.6"
    command = ["python", "-c", "import addon, numpy; print(addon.__version__, numpy.__version__)"]
    kept = machine.run("run", "--with", "conda:addon", *command)
    assert (kept.stdout, kept.complaints) == ("1.0 2.4.6\n", [])
    moved = machine.run("run", "--with", "conda:addon>1", *command)
    assert (moved.stdout, "numpy 2.4.6 -> 1.26.4" in moved.stderr) == ("2.0 1.26.4\n", True)
