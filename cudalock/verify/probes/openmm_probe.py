"""OpenMM, which compiles its kernels when a context is made."""

from . import problems
from .steps import DEVICE, Failure, Job, Step


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import openmm

    return str(openmm.Platform.getOpenMMVersion())


def forces(job: Job) -> str:
    """Compute the forces in a field whose slope is the polynomial of a particle's position."""
    import openmm

    problem, system = problems.polynomial(), openmm.System()
    force = openmm.CustomExternalForce("-(x^3 / 3 + 1.5 * x^2 + x)")
    for _ in problem.inputs[0]:
        force.addParticle(system.addParticle(1.0), [])
    system.addForce(force)
    try:
        platform = openmm.Platform.getPlatformByName("CUDA" if job.device == "cuda" else "CPU")
    except openmm.OpenMMException as error:
        raise Failure("\n".join([str(error), *openmm.Platform.getPluginLoadFailures()])) from None
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions([openmm.Vec3(x, 0, 0) for x in problem.inputs[0]])
    found = context.getState(getForces=True).getForces()
    return problem.check([vector[0] for vector in found.value_in_unit(found.unit)])


STEPS = [Step("import", load, gate=True), Step("forces", forces, DEVICE)]
