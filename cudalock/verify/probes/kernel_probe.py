"""A kernel through the driver API alone. If this fails, no environment can work on that GPU."""

import ctypes

from .libcuda import Driver
from .problems import ReferenceProblem
from .steps import Job, Step

BLOCKS, THREADS = 4, 64

# out[i] = i * i + 7. Every driver since CUDA 6 compiles this version, for every GPU since Kepler.
PTX = b"""
.version 4.0
.target sm_30
.address_size 64
.visible .entry squares(.param .u64 out)
{
    .reg .u32 %block, %width, %thread, %index, %value;
    .reg .u64 %base, %offset;
    ld.param.u64 %base, [out];
    cvta.to.global.u64 %base, %base;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    mad.lo.u32 %value, %index, %index, 7;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %base, %base, %offset;
    st.global.u32 [%base], %value;
    ret;
}
"""


def kernel(job: Job) -> str:
    """Load the PTX, run it on the job's GPU, and record the free memory."""
    driver = Driver()
    driver.call("cuInit", 0)
    device = driver.get(ctypes.c_int, "cuDeviceGet", job.ordinal)
    driver.call("cuCtxSetCurrent", driver.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
    module = driver.get(ctypes.c_void_p, "cuModuleLoadData", PTX)
    function = driver.get(ctypes.c_void_p, "cuModuleGetFunction", module, b"squares")

    values = (ctypes.c_uint32 * (BLOCKS * THREADS))()
    size = ctypes.c_size_t(ctypes.sizeof(values))
    memory = driver.get(ctypes.c_uint64, "cuMemAlloc_v2", size)
    driver.call("cuMemcpyHtoD_v2", memory, values, size)  # an earlier run's answer may lie there
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    driver.call("cuLaunchKernel", function, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    driver.call("cuCtxSynchronize")
    driver.call("cuMemcpyDtoH_v2", values, memory, size)
    ReferenceProblem((), [index * index + 7 for index in range(len(values))]).check(list(values), 0)

    free = driver.get(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(ctypes.c_size_t()))
    job.record("memory", free_bytes=free.value)
    return "ran"


STEPS = [Step("kernel", kernel)]
