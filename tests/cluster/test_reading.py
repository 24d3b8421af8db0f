"""What sinfo and srun print, in the forms that a small cluster on loopback does not show."""

import pytest

from cudalock.commands.cluster.slurm import Node, count_gpus, read_failure


@pytest.mark.parametrize(
    ("gres", "count"),
    [
        ("gpu:4", 4),
        ("gpu", 1),
        ("gpu:tesla", 1),
        ("gpu:no_consume:2", 2),
        ("gpu:tesla:no_consume:1", 1),
        ("gpu:2080:4", 4),
        ("gpu:a100:8(S:0,2-3)", 8),
        ("gpu:a100:2(S:0),gpu:nvidia_a100_1g.5gb:7(S:1),shard:a100:64(S:0)", 9),
        ("bandwidth:lustre:no_consume:4G,gpu:1K", 1024),
        ("gpu:0", 0),
        ("gpumem:no_consume:16G,vgpu:4,mps:gpu:100", 0),
        ("(null)", 0),
    ],
)
def test_gpus_are_counted_in_every_form_of_gres(gres, count):
    assert count_gpus(gres) == count


@pytest.mark.parametrize(
    ("states", "obstacle", "with_reservation"),
    [
        ("idle idle~ idle# idle% idle! mixed- mixed@ allocated+ completing", None, None),
        ("planned blocked a_new_state", None, None),
        ("reserved", "reserved", None),
        ("maint mixed$ allocated$", "maint", None),
        ("idle* mixed* allocated* maint*", "not responding", "not responding"),
        ("reboot reboot^ mixed^", "reboot", "reboot"),
        ("down down* down~ down$", "down", "down"),
        ("draining draining@", "draining", "draining"),
        ("drained drained$", "drained", "drained"),
        ("inval", "inval", "inval"),
    ],
)
def test_a_node_is_asked_unless_its_state_rules_a_job_out(states, obstacle, with_reservation):
    for state in states.split():
        node = Node("n1", ("all",), state, 1)
        assert node.obstacle(has_reservation=False) == obstacle, state
        assert node.obstacle(has_reservation=True) == with_reservation, state


UNABLE = "srun: error: Unable to allocate resources: "
WAITED = f"srun: job 7 queued and waiting for resources\n{UNABLE}Requested nodes are busy\n"
UNAVAILABLE = "Required node not available (down, drained or reserved)"


@pytest.mark.parametrize(
    "message",
    [
        "Memory required by task is not available",
        "Required partition not available (inactive or drain)",
        "Invalid account or account/partition combination specified",
        "User's group not permitted to use this partition",
        "Access denied to requested reservation",
    ],
)
def test_a_refusal_keeps_slurms_words(message):
    failure = read_failure(f"{UNABLE}{message}\n", 1)
    assert (failure.reason, failure.refused) == (message, True)


@pytest.mark.parametrize(
    ("errors", "reason", "refused"),
    [
        (f"{WAITED}srun: Force Terminated job 7", "still queued", False),
        (f"{UNABLE}Immediate execution impossible, insufficient priority", "still queued", False),
        (f"srun: {UNAVAILABLE}\n{WAITED}", UNAVAILABLE, False),
        (
            f"srun: error: GPU jobs need --qos\n{UNABLE}Unspecified error",
            "GPU jobs need --qos; Unspecified error",
            True,
        ),
        ("srun: Job allocation 7 has been revoked", "the job was cancelled", False),
        ("*** STEP 7.0 CANCELLED DUE TO TIME LIMIT ***", "no answer within the time limit", False),
        ("no python\nsrun: error: NODE: task 0: Exited with exit code 2", "no python", False),
        ("", "srun ended with status 1", False),
    ],
)
def test_only_a_job_that_waits_for_its_turn_is_still_queued(errors, reason, refused):
    failure = read_failure(errors, 1)
    assert (failure.reason, failure.refused) == (reason, refused)


def test_a_machine_without_slurm_says_so(machine, tmp_path):
    result = machine.run("host", "--slurm", "--json", PATH=str(tmp_path))
    assert (result.status, result.codes) == (3, ["no-slurm"])
