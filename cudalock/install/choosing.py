"""Which of a lock's targets is for this machine."""

from __future__ import annotations

from collections.abc import Mapping

from cudalock.core.findings import Finding, Refused, errors
from cudalock.host.model import Host
from cudalock.install.hostfit import check_host, visible_devices
from cudalock.lock.model import DEFAULT_TARGET, Lock, LockedTarget


def choose_target(lock: Lock, host: Host, env: Mapping[str, str]) -> tuple[LockedTarget, Finding]:
    """With GPUs, a CPU target is never taken in place of a GPU target that does not fit."""
    chips = {device.gpu.capability for device in visible_devices(host, env)}
    problems = {target.name: errors(check_host(target, host, env)) for target in lock.targets}
    own = [each for each in lock.targets if each.solved_for.platform == host.platform]
    is_faulty = any(finding.code != "no-gpu" for finding in host.findings)
    wants_gpu = bool(chips or is_faulty)
    kind = [each for each in own if bool(each.solved_for.gpus) == wants_gpu] or own
    fitting = [each for each in kind if not problems[each.name]]
    if not fitting:
        lines = [f"{name}: {found[0].headline}" for name, found in problems.items() if found]
        code = problems[(kind or list(lock.targets))[0].name][0].code
        message = "\n".join(["none of the lock's targets fits this machine", *lines])
        fix = "add one with `cudalock solve --target NAME`, or take one anyway with --target"
        raise Refused(Finding(code, "error", message, fix))

    def is_exact(target: LockedTarget) -> bool:
        return bool(chips) and chips <= {gpu.capability for gpu in target.solved_for.gpus}

    def merit(target: LockedTarget) -> tuple[object, ...]:
        cuda = target.cuda.earliest if target.cuda and chips else (0, 0)
        return is_exact(target), cuda, target.name == DEFAULT_TARGET

    chosen = max(fitting, key=merit)
    gpus = ", ".join(map(str, host.gpus))
    if not chosen.solved_for.gpus:
        why = f"it is for {host.platform} with no GPU"
    elif chips:
        why = f"it {'was solved for' if is_exact(chosen) else 'fits'} this machine's {gpus}"
    else:
        why = f"it is for {host.platform}; no GPU is visible to choose by"
    message = f"of the lock's targets, {chosen.name} is taken: {why}"
    return chosen, Finding("target-chosen", "note", message, "choose another with --target NAME")
