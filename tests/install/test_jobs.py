"""A running job never sees its files change, and what no job uses is removed."""

import fcntl
import os
import select
import subprocess

import pytest

from cudalock.system.leases import this_machine

pytestmark = pytest.mark.slow

SLURM = {
    "scontrol": "echo 'ClusterName             = ours'",
    "squeue": 'echo "$RUNNING"',
}


@pytest.mark.slow
def test_twenty_jobs_each_see_one_version_while_the_lock_changes(project, jobs):
    running = []
    for version in ("1.0", "2.0", "3.0", "4.0"):
        jobs.lock(version)
        batch = [jobs.run("python", "-c", jobs.code) for _ in range(5)]
        # All earlier jobs are still waiting, so these did not wait for them.
        assert [job.stdout.readline().strip() for job in batch] == [version] * 5
        running += [(job, version) for job in batch]
    assert len(project.generations) == 4
    assert [jobs.finish(job) for job, _ in running] == [version for _, version in running]
    assert project.machine.run("run", "true").status == 0
    assert len(project.generations) == 1
    assert project.version_of("alpha") == "4.0"


def test_a_named_prefix_is_not_replaced_and_does_not_change_under_a_job(project, jobs, tmp_path):
    (volume := tmp_path / "volume" / "lost+found").mkdir(parents=True)
    prefix, inode = volume.parent, volume.parent.stat().st_ino
    jobs.lock("1.0")
    job = jobs.run("--prefix", prefix, "python", "-c", jobs.code)
    assert job.stdout.readline() == "1.0\n"
    jobs.lock("2.0")
    assert project.install("--prefix", prefix).json["python"] == str(prefix / "bin" / "python")
    assert jobs.finish(job) == "1.0"
    assert prefix.lstat().st_ino == inode


@pytest.mark.parametrize(
    "script",
    [
        'exec .cudalock/default/bin/python -c "$0"',
        '. .cudalock/default/bin/activate; echo 1.0; read x; python -c "$0" </dev/null | tail -1',
    ],
    ids=["editor", "activate"],
)
@pytest.mark.parametrize("variables", [(), (("MODE", "fast"),)], ids=["plain", "variables"])
def test_a_job_that_run_did_not_start_keeps_its_files_too(project, jobs, script, variables):
    jobs.lock("1.0", variables=variables)
    project.install()
    job = jobs.start("bash", "-euc", script, jobs.code)
    assert job.stdout.readline() == "1.0\n"
    jobs.lock("2.0", variables=variables)
    project.install()
    assert jobs.finish(job) == "1.0"
    project.install()
    assert len(project.generations) == 1


def test_an_interactive_shell_follows_an_update(project, jobs):
    jobs.lock("1.0")
    project.install()
    script = '. .cudalock/default/bin/activate; echo; read x; python -c "$0" </dev/null | tail -1'
    shell = jobs.start("setsid", "-w", "bash", "--norc", "-ic", script, jobs.code)
    shell.stdout.readline()
    jobs.lock("2.0")
    project.install()
    assert jobs.finish(shell) == "2.0"


def test_a_child_that_outlives_the_job_and_has_no_descriptor_counts(project, jobs):
    child = "echo $$; read x; cat $VIRTUAL_ENV/lib/*/site-packages/alpha/late.py"
    jobs.lock("1.0")
    job = jobs.run("python", "-c", f"import subprocess; subprocess.Popen(['sh', '-c', {child!r}])")
    with open(os.pidfd_open(int(job.stdout.readline()))) as orphan:
        job.wait()
        jobs.lock("2.0")
        project.install()
        assert jobs.finish(job) == "__version__ = '1.0'"
        select.select([orphan], [], [])
    project.install()
    assert len(project.generations) == 1


def test_a_job_that_drops_its_descriptors_and_variables_counts(project, jobs):
    jobs.lock("1.0")
    code = "import os; os.closerange(3, 999); os.execle('/bin/sh', 'sh', '-c', 'echo; read x', {})"
    jobs.run("python", "-c", code).stdout.readline()
    jobs.lock("2.0")
    project.install()
    assert len(project.generations) == 2


def test_a_reader_who_can_only_lock_counts(project, jobs):
    """As a user, or a container, to whom the prefix is read-only."""
    jobs.lock("1.0")
    project.install()
    with (project.generations[0] / "cudalock-meta" / "in-use").open() as stream:
        fcntl.flock(stream, fcntl.LOCK_SH)
        jobs.lock("2.0")
        project.install()
        assert len(project.generations) == 2
    project.install()
    assert len(project.generations) == 1


def test_a_job_on_a_read_only_mount_runs_and_is_respected(project, jobs, tmp_path):
    jobs.lock("1.0")
    project.install()
    (view := tmp_path / "view").mkdir()
    mount = ["mount", "--bind", "-o", "ro", project.prefix, view]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    try:
        job = jobs.run("--prefix", view, "python", "-c", jobs.code)
        assert job.stdout.readline() == "1.0\n"
        jobs.lock("2.0")
        project.install()
        assert jobs.finish(job) == "1.0"
    finally:
        subprocess.run(["umount", "--lazy", view], check=True)


def test_a_lease_from_another_host_counts_until_it_is_known_to_be_over(project, jobs, tmp_path):
    for name, text in SLURM.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    project.machine.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    jobs.lock("1.0")
    project.install()
    leases = project.generations[0] / "cudalock-meta" / "leases"
    plain, ours, theirs = (
        leases / f"node1,boot.1,{slurm},4194305,x" for slurm in (",", "ours,77", "theirs,77")
    )
    for lease in (plain, ours, theirs):
        lease.touch()
    os.utime(ours, (0, 0))
    jobs.lock("2.0")
    project.install(RUNNING="77")
    assert set(leases.iterdir()) == {plain, ours, theirs}
    project.install(RUNNING="78")
    assert set(leases.iterdir()) == {plain, theirs}
    for lease in (plain, theirs):
        os.utime(lease, (0, 0))
    project.install()
    assert set(leases.iterdir()) == {plain, theirs}

    # The same two, as if from before a reboot and from a container on this host.
    plain.rename(leases / f"{os.uname().nodename},boot.1,,,4194305,x")
    theirs.rename(leases / f"box,{this_machine()}0,,,4194305,x")
    project.install()
    assert len(project.generations) == 1


def test_a_generation_given_as_the_prefix_stands_for_its_prefix(project, jobs):
    jobs.lock("1.0")
    project.install()
    jobs.lock("2.0")
    assert project.install("--prefix", project.generations[0]).json["prefix"] == str(project.prefix)
    assert project.version_of("alpha") == "2.0"


def test_ended_runs_do_not_pile_up_leases(project):
    project.lock()
    for _ in range(3):
        project.machine.run("run", "true")
    assert len(list(project.generations[0].glob("cudalock-meta/leases/*"))) == 1


def test_a_job_that_was_queued_under_run_finds_the_current_python(project, jobs):
    jobs.lock("1.0")
    path = project.machine.run("run", "printenv", "PATH").stdout.strip()
    jobs.lock("2.0")
    project.install()
    assert jobs.finish(jobs.start("python", "-c", jobs.code, PATH=path)) == "2.0\n2.0"
