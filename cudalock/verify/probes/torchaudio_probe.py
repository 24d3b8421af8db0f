"""torchaudio, which compares its CUDA version with torch's when it is imported."""

from .steps import Job, Step


def load(job: Job) -> str:
    """Import the package, and return its version."""
    import torchaudio

    return str(torchaudio.__version__)


STEPS = [Step("import", load, gate=True)]
