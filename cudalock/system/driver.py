"""The names of the NVIDIA driver's libraries, and what to advise when it fails."""

from __future__ import annotations

import sys

if sys.platform == "win32":
    NVML = "nvml.dll"
    CUDA = "nvcuda.dll"
    INSTALL = "install the NVIDIA driver for this GPU, and restart"
    INSTALL_COMPUTE = "install the NVIDIA driver again, as a clean installation"
    LOAD = "restart; if that does not help, look at the GPU in Device Manager"
    INSPECT = "check `nvidia-smi`, and the GPU's status in Device Manager"
    PERMIT = "run it as an administrator once, to see whether a policy blocks the GPU"
    EXPOSE = "enable the GPU in Device Manager; on a laptop, leave its power-saving GPU mode"
    RECOVER = "restart, and look for nvlddmkm errors in the Event Viewer"
else:
    NVML = "libnvidia-ml.so.1"
    CUDA = "libcuda.so.1"
    INSTALL = "install the NVIDIA driver; in a container, start it with `--gpus all`"
    INSTALL_COMPUTE = (
        "install the driver's compute libraries; in a container, add `compute` "
        "to NVIDIA_DRIVER_CAPABILITIES"
    )
    LOAD = "run `sudo modprobe nvidia` or reboot; with Secure Boot the module must be signed"
    INSPECT = "check `nvidia-smi` and `dmesg`; a container that lost its GPUs needs a restart"
    PERMIT = "join the group that owns /dev/nvidia*; on a cluster, ask the scheduler for a GPU"
    EXPOSE = "in a container, start it with `--gpus all`; on a cluster, ask for a GPU"
    RECOVER = "look for Xid errors in `dmesg`; a GPU that fell off the bus needs a reboot"
