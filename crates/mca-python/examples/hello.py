"""Each rank greets the next: `mpirun -n 3 python hello.py`, or alone."""

import mca_transport as mca

with mca.join() as endpoint:
    rank, size = endpoint.rank, endpoint.size
    sent = endpoint.isend((rank + 1) % size, 7, f"hello from rank {rank}".encode())
    inbox = bytearray(64)
    got = endpoint.recv(None, 7, inbox)
    print(f'rank {rank} got "{inbox[: got.nbytes].decode()}"')
    sent.wait()
