"""An all-reduce across every visible GPU, through the environment's own NCCL."""

import ctypes
import os
from typing import Any

from .libcuda import Driver
from .problems import ReferenceProblem
from .steps import GPU, Failure, Job, Skip, Step

COUNT = 1 << 16
FLOAT32, SUM = 7, 0  # ncclDataType_t and ncclRedOp_t in nccl.h


def all_reduce(job: Job) -> str:
    """Sum an array across the GPUs, and check the result on each."""
    paths = [path for path in job.libraries if os.path.basename(path).startswith("libnccl.so")]
    if not paths:
        raise Skip("the environment has no libnccl")
    nccl, driver = ctypes.CDLL(paths[0]), Driver()
    nccl.ncclGetErrorString.restype = ctypes.c_char_p

    def call(function: str, *arguments: Any) -> None:
        status = getattr(nccl, function)(*arguments)
        if status:
            raise Failure(f"{function}: NCCL error: {nccl.ncclGetErrorString(status).decode()}")

    driver.call("cuInit", 0)
    ranks = range(driver.get(ctypes.c_int, "cuDeviceGetCount").value)
    values = ctypes.c_float * COUNT
    size = ctypes.c_size_t(ctypes.sizeof(values))
    contexts, buffers = [], []
    for rank in ranks:
        device = driver.get(ctypes.c_int, "cuDeviceGet", rank)
        contexts.append(driver.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
        driver.call("cuCtxSetCurrent", contexts[rank])
        buffers.append([driver.get(ctypes.c_uint64, "cuMemAlloc_v2", size) for _ in range(2)])
        driver.call("cuMemcpyHtoD_v2", buffers[rank][0], values(*range(rank, rank + COUNT)), size)
        driver.call("cuMemcpyHtoD_v2", buffers[rank][1], values(), size)

    groups = (ctypes.c_void_p * len(ranks))()
    call("ncclCommInitAll", groups, len(ranks), None)
    call("ncclGroupStart")
    for rank in ranks:
        driver.call("cuCtxSetCurrent", contexts[rank])
        group = ctypes.c_void_p(groups[rank])
        call("ncclAllReduce", *buffers[rank], ctypes.c_size_t(COUNT), FLOAT32, SUM, group, None)
    call("ncclGroupEnd")

    problem = ReferenceProblem((), [len(ranks) * index + sum(ranks) for index in range(COUNT)])
    for rank in ranks:
        result = values()
        driver.call("cuCtxSetCurrent", contexts[rank])
        driver.call("cuCtxSynchronize")
        driver.call("cuMemcpyDtoH_v2", result, buffers[rank][1], size)
        problem.check(list(result), 0)
    return f"the right sum on all {len(ranks)} GPUs"


STEPS = [Step("all-reduce", all_reduce, GPU)]
