"""Taking a lease, which keeps a generation of an environment from being removed.

`run` imports this before every command. It is also a hook's body: cudalock copies it into
site-packages and adds a call to `start`. So it imports very little, and suits Python 3.6.
"""

import os
import sys

FOLDER = "cudalock-meta/leases"
"""Holds an empty file for each lease. Its name says who took it, and other machines can see it."""
LOCK = "cudalock-meta/in-use"
"""Each holder also has a shared lock on this file, which needs no right to write."""

# Shell scripts redirect the low descriptors for their own purposes.
_FIRST_DESCRIPTOR = 100
_MAY_QUERY = 0x1000  # Windows' PROCESS_QUERY_LIMITED_INFORMATION


class Lease:
    """A claim on a generation, which is not removed while any lease is held."""

    def __init__(self, path: "str | None", descriptor: "int | None") -> None:
        self._path = path
        self._descriptor = descriptor
        self._pid = os.getpid()

    def keep_after_exec(self) -> None:
        """Pass the lock on. The file names a process id, which exec does not change."""
        if self._descriptor is not None:
            os.set_inheritable(self._descriptor, True)

    def release(self) -> None:
        """Give the lease back. A second call does nothing."""
        if os.getpid() != self._pid:  # a forked child ends, and its parent goes on
            return
        if self._path:
            _unlink(self._path)
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._path = self._descriptor = None


def take_lease(root: str) -> "Lease | None":
    """Return a lease on a generation, or None if the generation is being removed.

    Its removal begins with an rmdir of the folder of leases. Either that or the creation of a
    lease fails, on a network file system too. A reader who cannot write there has only the lock,
    and must check afterwards that the generation still has its state.
    """
    folder = os.path.join(root, FOLDER)
    holder = _holder()
    path = os.path.join(folder, f"{holder}{os.getpid()},{os.urandom(4).hex()}")
    try:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and os.access(os.path.dirname(folder), os.W_OK):
            return None
        try:
            return Lease(None, _lock(root))
        except BlockingIOError:
            return None
    _drop_predecessors(folder, holder)
    try:
        return Lease(path, _lock(root))
    except BlockingIOError:  # a clean-up is looking, and will find the file
        return Lease(path, None)


def this_machine() -> str:
    """Name the set of processes that this one can see: one boot of a host, or one container."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as stream:
            return f"{stream.read().decode().strip()}.{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return _host_name()


def _host_name() -> str:
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


def is_running(pid: int) -> bool:
    """Is there a process with this id, of any user?"""
    if sys.platform == "win32":  # where signal 0 would be Ctrl-C
        import _winapi

        try:
            handle = _winapi.OpenProcess(_MAY_QUERY, False, pid)
        except (OSError, OverflowError) as error:
            return isinstance(error, PermissionError)
        status = _winapi.GetExitCodeProcess(handle)
        _winapi.CloseHandle(handle)
        return status == _winapi.STILL_ACTIVE
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    except (OSError, OverflowError):
        return False
    return True


def seems_in_use(root: str) -> bool:
    """Guess from the names of a generation's leases alone. cleanup.py has the real answer."""
    try:
        holders = [name.split(",") for name in os.listdir(os.path.join(root, FOLDER))]
        here = this_machine()
        pids = [int(pid) for _, machine, _, _, pid, _ in holders if machine == here]
    except OSError:
        return False
    except ValueError:
        return True
    return any(map(is_running, pids)) if pids else bool(holders)


def start(plan: "dict[str, str]") -> None:
    """Tie a Python that was started through the prefix's links to the generation behind them."""
    import atexit

    site = os.path.dirname(os.path.abspath(__file__))
    real = os.path.realpath(site)
    for position, entry in enumerate(sys.path):
        if entry.endswith("site-packages") and os.path.realpath(entry) == real:
            sys.path[position] = real
    lease = take_lease(os.path.normpath(os.path.join(real, plan["root"])))
    if lease:
        atexit.register(lease.release)


def _holder() -> str:
    """Return the start of a lease's name. bin/activate spells it too, and cleanup.py reads it."""
    slurm = [os.environ.get(name, "") for name in ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID")]
    fields = [_host_name(), this_machine(), *slurm]
    return "".join(field.replace(",", "_").replace("/", "_")[:64] + "," for field in fields)


def _lock(root: str) -> "int | None":
    """Return None where there are no locks. Raises BlockingIOError during a clean-up."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        opened = os.open(os.path.join(root, LOCK), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
    except BlockingIOError:
        raise
    except OSError:
        return None
    finally:
        os.close(opened)


def _drop_predecessors(folder: str, holder: str) -> None:
    """Remove the same holder's ended leases. The new one stands for any children they left."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for name in names:
        pid = name[len(holder) :].partition(",")[0]
        if name.startswith(holder) and pid.isdecimal() and not is_running(int(pid)):
            _unlink(os.path.join(folder, name))


def _unlink(path: str) -> None:
    try:
        os.unlink(path)
    except OSError:
        return
