"""torchvision, whose compiled half works only with the torch that it was built for."""

from .problems import ReferenceProblem
from .steps import DEVICE, Job, Skip, Step
from .torch_probe import fetch, tensor


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import torchvision

    # Many releases import without their extension, and complain only at the first operator.
    demand = getattr(getattr(torchvision, "extension", None), "_assert_has_ops", None)
    if demand:
        demand()
    return str(torchvision.__version__)


def operator(job: Job) -> str:
    """Run non-maximum suppression, one of the compiled operators."""
    import torchvision

    if not hasattr(torchvision, "ops"):
        raise Skip("needs torchvision 0.3 or later")
    boxes = tensor(job, [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]])
    kept = torchvision.ops.nms(boxes, tensor(job, [0.5, 0.9, 0.7]), 0.5)
    # The first box overlaps the second, which scores higher.
    return ReferenceProblem((), [1, 2]).check(fetch(job, kept))


STEPS = [Step("import", load, gate=True), Step("nms", operator, DEVICE)]
