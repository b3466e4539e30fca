"""One rank of test_training, under torchrun."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

STEPS = 8


@contextmanager
def group(backend):
    dist.init_process_group(backend)
    yield
    dist.barrier()
    dist.destroy_process_group()


def train(way, after_step=lambda step: None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 4096), nn.Tanh(), nn.Linear(4096, 64), nn.Linear(64, 1))
    inputs = torch.randn(dist.get_world_size(), 16, 64)[dist.get_rank()]
    if way == "ddp":
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    else:
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in model[0], model[2], model:
            fully_shard(module, mesh=mesh)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = (model(inputs) - inputs[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        after_step(step)
    assert losses[-1] < losses[0]
    return losses


def carried(nic):
    return int(Path("/sys/class/net", nic, "statistics/tx_bytes").read_text())


def cut(step):
    if step == 2 and os.environ["RANK"] == "0":
        subprocess.run(["ip", "link", "set", "eth1", "down"], check=True)


def compare():
    with group("mca"):
        found = {way: train(way) for way in ("ddp", "fsdp")}
    slow, fast = carried("eth0"), carried("eth1")
    assert fast > 10 * slow, (slow, fast)
    with group("mca"):
        assert train("ddp", cut) == found["ddp"] and carried("eth0") > slow + (1 << 20)
    # It would bind to what the host's name resolves to.
    os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
    with group("gloo"):
        torch.testing.assert_close(found, {way: train(way) for way in found}, rtol=1e-5, atol=0)
    print("the losses agree")


def restart():
    is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    with group("mca"):
        train("ddp", lambda step: is_first and step == 1 and os.environ["RANK"] == "1" and sys.exit(3))
    print("trained after a restart" * (not is_first))


torch.set_num_threads(1)
{"compare": compare, "restart": restart}[sys.argv[1]]()
