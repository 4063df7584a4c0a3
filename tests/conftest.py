import os

import pytest

pytest.register_assert_rewrite("jobs", "elastic")

# The suite may itself run in a scheduler's job or a pod, whose variables would make our workers its ranks.
OF_A_JOB = ("SLURM_", "PMI_", "PMIX_", "NCCL_", "TORCHELASTIC_", "MASTER_", "TF_CONFIG", "JOB_COMPLETION_INDEX")
OF_A_JOB += ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "LOCKSTEP_TOKEN")
for name in [name for name in os.environ if name.startswith(OF_A_JOB)]:
    del os.environ[name]

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # These tests expect the CPU, and more workers than a host has cards.
# With cores to spare, pinned workers would warn of it.
os.environ.update(OMPI_MCA_hwloc_base_binding_policy="none", PRTE_MCA_hwloc_default_binding_policy="none")
os.environ["PATH"] += ":/usr/sbin:/sbin"
os.umask(0o022)  # Pods read the tests' files as another user.
