"""The variables for code that is run only to learn a package's requirements."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cudalock.core.redaction import redact

# What it takes to start programs, to reach an index, and to find compilers and libraries.
_NEEDED = re.compile(
    r"(?i)PATH|HOME|USER(NAME|PROFILE)?|LOGNAME|SHELL|TERM|TZ|LANG(UAGE)?|LC_\w+|TE?MP(DIR)?"
    r"|XDG_\w+|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|(LOCAL)?APPDATA|PROGRAM\w+(\(X86\))?"
    r"|PROCESSOR_\w+|INCLUDE|LIB|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|\w+_PROXY|UV_\w+|PYTHON\w+"
    r"|CC|CXX|FC|CPATH|\w*FLAGS|CMAKE_\w+|\w+_(PATH|HOME|ROOT|DIR|ARCH_LIST)|CUDAARCHS|SDKROOT"
    r"|\w+_VERSION(_FOR_\w+)?"
)
_SECRET_NAME = re.compile(r"(?i)token|secret|pass|key|pin|auth|cred|private|client_cert")
# A setup.py often lists other requirements under a switch such as BUILD_OPS=1.
_SWITCH = re.compile(r"(?i)[0-9]{0,3}|true|false|yes|no|on|off|cpu|cuda|gpu")


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """Keep the variables that a build needs, and switches. Addresses lose their logins."""
    return {
        name: redact(value) if "://" in value else value
        for name, value in env.items()
        if (_NEEDED.fullmatch(name) or _SWITCH.fullmatch(value)) and not _SECRET_NAME.search(name)
    }
