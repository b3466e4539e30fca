"""Training under torchrun, with nothing set."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import run

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
TRAINER = Path(__file__).with_name("trainer.py")


def test_ddp_and_fsdp2_reach_gloos_loss_on_two_hosts_and_ddp_outlives_a_cut(hosts):
    def node(number):
        place = ["--nnodes", 2, "--node-rank", number, "--master-addr", "10.20.0.1"]
        return run("ip", "netns", "exec", hosts[number], *TORCHRUN, *place, TRAINER, "compare")

    with ThreadPoolExecutor(2) as pool:
        assert "".join(pool.map(node, range(2))).count("the losses agree") == 4


def test_workers_meet_again_after_an_elastic_restart(hosts):
    # The store listens on every address, so it is kept in a namespace too.
    output = run("ip", "netns", "exec", hosts[0], *TORCHRUN, "--max-restarts", 1, TRAINER, "restart")
    assert output.count("trained after a restart") == 2
