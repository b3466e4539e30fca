"""Signals, fork and exit, each in a process of its own."""

import sys

import pytest
from support import ROOT, examples_in, mpirun, python, run

THREADS = pytest.mark.parametrize("threaded", [False, True])

PAIR = """
near, far = (mca.open_endpoint(progress_thread=%s) for _ in range(2))
near.add_peer(far.card), far.add_peer(near.card)
"""


def with_pair(threaded, source, **options):
    return python(PAIR % threaded + source, **options)


@THREADS
@pytest.mark.parametrize(
    "call", ["near.recv_bytes(0, 1)", "near.recv(0, 1, bytearray(5))", "asyncio.run(listen())"]
)
def test_ctrl_c_ends_a_wait_and_leaves_the_endpoint_usable(threaded, call):
    source = f"""
import asyncio, os, signal, threading
async def listen():
    await near.irecv_bytes(0, 1)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    {call}
except KeyboardInterrupt:
    far.isend(0, 1, b"after")
    request = near.irecv_bytes(0, 1)
    while not request.done():
        far.irecv_bytes(0, 9).done()
    print(request.wait().data)
    near.abort()
"""
    assert with_pair(threaded, source) == "b'after'\n"


@THREADS
def test_ctrl_c_takes_a_send_back_or_else_drops_the_peer_that_could_still_read_it(threaded):
    source = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    near.send(0, 1, bytes(1 << 20))
except KeyboardInterrupt:
    print(near.failure(0))
    try:
        print(far.recv_bytes(0, 1, timeout=0.2))
    except (mca.TimedOut, mca.PeerFailed):
        pass
"""
    assert with_pair(threaded, source).endswith("None\n" if threaded else "memory that was taken back\n")


def test_ctrl_c_ends_the_wait_of_an_endpoint_that_is_dropped():
    source = """
import os, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
near.isend(0, 1, bytes(1 << 20))
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    del near
    for _ in range(200):
        time.sleep(0.1)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert with_pair(False, source) == "interrupted\n"


def test_ctrl_c_ends_a_join(tmp_path):
    source = f"""
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    mca.join(bootstrap_dir_path={str(tmp_path)!r}, bootstrap_dir_rank=0, bootstrap_dir_size=2)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python(source) == "interrupted\n"


@THREADS
def test_it_exits_in_silence_with_requests_pending(threaded):
    source = """
import asyncio, threading, time
async def listen():
    await far.irecv(None, None, bytearray(8), comm=1)
kept = [near.irecv(0, 1, bytearray(8)), far.irecv_bytes(None, 2), near.isend(0, 3, b"unread")]
threading.Thread(target=near.recv_bytes, args=(0, 4), daemon=True).start()
threading.Thread(target=asyncio.run, args=(listen(),), daemon=True).start()
time.sleep(0.1)
"""
    assert with_pair(threaded, source) == ""


@THREADS
def test_an_exception_ends_the_process_though_a_send_waits(threaded):
    output = with_pair(threaded, "kept = near.isend(0, 1, bytes(1 << 20))\nraise OSError('mine')", code=1)
    assert output.endswith("OSError: mine\n")


@THREADS
def test_a_rank_that_only_exits_delivers_its_sends_and_satisfies_its_launcher(threaded):
    source = f"""
import mca_transport as mca, threading, time
endpoint = mca.join(progress_thread={threaded})
if endpoint.rank == 0:
    import code
    code.InteractiveInterpreter.write = lambda *_: None
    code.InteractiveInterpreter().runsource("1 / 0")
    endpoint.isend(1, 1, bytes(5 << 20))
    # This keeps the endpoint beyond the interpreter's end.
    threading.Thread(target=endpoint.recv_bytes, args=(1, 0), daemon=True).start()
else:
    time.sleep(0.3)
    print(endpoint.recv_bytes(0, 1).nbytes)
"""
    assert mpirun("-n", 2, sys.executable, "-c", source) == f"{5 << 20}\n"


@THREADS
def test_ranks_of_one_thread_that_block_in_sends_to_each_other_are_told(threaded):
    source = f"""
import mca_transport as mca
with mca.join(progress_thread={threaded}) as endpoint:
    other = 1 - endpoint.rank
    try:
        endpoint.send(other, 1, bytes(5 << 20))
    except mca.TransferError as error:
        endpoint.send(other, 2, str(error).encode()[:8])
    print(endpoint.recv_bytes(other, 2).data.decode(), end="")
"""
    assert mpirun("-n", 2, sys.executable, "-c", source) == "deadlock" * 2


@THREADS
def test_a_forked_child_opens_its_own_endpoint_and_leaves_its_parents_alone(threaded):
    source = """
import os, sys
address = near.listen("127.0.0.1:0")
inherited = near.irecv_bytes(None, 1)
if not (child := os.fork()):
    for call in (inherited.wait, lambda: far.send(0, 1, b"wrong")):
        try:
            call()
        except mca.EndpointClosed as error:
            print("fork" in str(error))
    own = mca.open_endpoint()
    own.send(own.connect(address), 1, b"child")
    sys.exit()
data = inherited.wait().data
while not os.waitpid(child, os.WNOHANG)[0]:
    near.irecv_bytes(0, 9).done()
print(data, near.failure(0))
"""
    output = with_pair(threaded, "import warnings; warnings.simplefilter('ignore')" + source)
    assert output == "True\nTrue\nb'child' None\n"


def test_the_readme_shows_the_tested_example():
    assert examples_in("README.md")[0] in (ROOT / "crates/mca-python/examples/hello.py").read_text()


PAGES = sorted(page for page in (ROOT / "docs").glob("*.md") if page.name != "dask.md")


@pytest.mark.parametrize("source", [source for page in PAGES for source in examples_in(page)])
def test_the_manuals_examples_run(source):
    run(sys.executable, "-c", source)


@pytest.mark.slow
def test_the_manuals_dask_example_runs(tmp_path):
    (tmp_path / "example.py").write_text(examples_in("docs/dask.md")[0])
    assert run(sys.executable, "example.py", cwd=tmp_path).splitlines()[0] == "3"
