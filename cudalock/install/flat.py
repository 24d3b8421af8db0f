"""An environment that lies in the prefix itself, where the links to a generation belong.

The first release installed so, and a copy that follows links makes the same. It is out of date:
it is replaced and removed as an old generation is.
"""

from __future__ import annotations

import os

from cudalock.install.conda_layer import installed_packages
from cudalock.install.environment import LATE_VARIABLES, META
from cudalock.install.manifest import all_distributions, files_of
from cudalock.install.prefix import Prefix
from cudalock.system.files import HAS_LINKS, is_folder, remove

_USUAL_PARTS = ("CACHEDIR.TAG", "etc", "include", "lib64", "pyvenv.cfg", "share")
# These say which other parts there are, and that there is an environment at all.
_LAST_PARTS = ("bin", "lib", "conda-meta")


class FlatPrefix(Prefix):
    def exists(self) -> bool:
        has_parts = any(is_folder(self.root / name) for name in _LAST_PARTS)
        return HAS_LINKS and is_folder(self.meta) and has_parts

    def parts(self) -> list[str]:
        """Return the folders that packages use. All else in the prefix is the user's, and stays."""
        files = [file for each in installed_packages(self.root).values() for file in each.files]
        for _, info in all_distributions(self.root):
            files += files_of(info, self.root)
        used = {file.partition("/")[0] for file in files}.union(_USUAL_PARTS)
        names = [*sorted(used - {META, *_LAST_PARTS}), *_LAST_PARTS]
        present = set(os.listdir(self.root))
        return [name for name in names if name in present and not (self.root / name).is_symlink()]

    def _remove_bookkeeping(self) -> None:
        own = (self.root / LATE_VARIABLES, self.cuda_home, self.leases, self.lease_lock)
        for path in (*own, self.last_state_file, self.kept_file, self.disposable_mark):
            remove(path)
