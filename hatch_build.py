"""Ships compiled kernels in the wheel, so that a first run on the same kind of processor starts at once."""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelBuildHook(BuildHookInterface):
    def dependencies(self):
        """Return the runtime dependencies, which compiling needs.

        On another Python version there are none, so that the installer reports the version and does not try
        to build them from source.
        """
        return self.metadata.core.dependencies if self._is_supported_python() else []

    def _is_supported_python(self):
        return self.metadata.core.python_constraint.contains(platform.python_version())

    def initialize(self, version, build_data):
        """Compile the kernels into a temporary directory, unless `version` is an editable install."""
        self._cache = tempfile.TemporaryDirectory()
        if version == "editable" or not self._is_supported_python():
            return
        paths = [str(Path(self.root, "src")), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"NUMBA_CACHE_DIR": self._cache.name, "PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-B", "-m", "partsight", "compile"]
        if subprocess.run(command, env=environment).returncode == 0:
            build_data["force_include"][str(Path(self._cache.name, "kernels"))] = "partsight/_compiled"
        else:
            self.app.display_warning("The kernels were not compiled; each will be compiled on first use.")

    def finalize(self, version, build_data, artifact_path):
        self._cache.cleanup()
