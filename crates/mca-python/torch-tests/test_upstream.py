"""Torch's own suite. Most of it skips, for want of a GPU or of a backend that it knows by name."""

import multiprocessing
import os
import tempfile

from torch.testing._internal.common_distributed import DistTestCases

folder = tempfile.TemporaryDirectory()
os.environ.update(BACKEND="mca", TEMP_DIR=folder.name)
os.environ.setdefault("WORLD_SIZE", "3")
for feature in "ddp", "subgroup", "plugin":
    DistTestCases.backend_feature[feature].add("mca")

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402


class TestMca(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # Spawned ranks would import torch anew in each test.
        self._start_processes(multiprocessing.get_context("fork").Process)
