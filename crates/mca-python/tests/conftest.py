import os

import mca_transport as mca
import pytest


@pytest.fixture(autouse=True, scope="session")
def isolated(tmp_path_factory):
    """No settings but the tests' own, and traffic only on loopback."""
    home = str(tmp_path_factory.mktemp("configuration"))
    for name in [name for name in os.environ if name.startswith(("MCA_", "OMPI_", "DASK_"))]:
        del os.environ[name]
    os.environ.update(
        XDG_CONFIG_HOME=home,
        MCA_SYSCONFDIR=home,
        MCA_transport="shm,tcp",
        MCA_transport_nic_include="lo",
        OMPI_MCA_oob_tcp_if_include="lo",
    )


@pytest.fixture(params=["shm", "tcp", "shm-threaded", "tcp-threaded"])
def pair(request):
    """Each is the other's peer 0."""
    transport, _, threaded = request.param.partition("-")
    near, far = (mca.open_endpoint(transport=transport, progress_thread=bool(threaded)) for _ in range(2))
    near.add_peer(far.card)
    far.add_peer(near.card)
    yield near, far
    near.abort()
    far.abort()
