import logging
import pickle
import socket

import mca_transport as mca
import pytest


def test_a_choice_says_why_the_others_lost():
    choice = mca.choose()
    assert (choice.transport, choice.nic.name, choice.nic.address) == ("tcp", "lo", "127.0.0.1")
    assert choice.lanes[0].role == "am" and choice.notes and choice.degraded is None
    assert ("shm", "scope") in [(lost.transport, lost.reason) for lost in choice.rejected]
    assert "\n  not shm: shared memory reaches only" in str(choice)


def test_the_chosen_address_can_be_bound():
    ip = mca.choose_ip()
    assert ip.interface == "lo"
    with socket.create_server(ip.socket_address()) as server:
        assert server.getsockname()[0] == "127.0.0.1"


def test_a_runtime_has_its_own_variables_and_defaults(monkeypatch):
    monkeypatch.setenv("ORBIT_transport_max_lanes", "3")
    defaults = {"transport_max_lanes": 2, "transport_watch": False}
    context = mca.Context({"transport": ["tcp", "shm"]}, defaults=defaults, application="orbit")
    values = [context.param(name) for name in ("transport_max_lanes", "transport_watch", "transport")]
    assert values == ["3", "false", "tcp,shm"]


def test_errors_have_their_own_classes():
    with pytest.raises(mca.UsageError, match="transport_eager_limit"):
        mca.choose(transport_eagre_limit=1)
    with pytest.raises(mca.NoTransport, match="transport_require"):
        mca.choose(transport_require="rdma")
    with pytest.raises(mca.UsageError, match="no parameter"):
        mca.Context().param("nothing")
    with pytest.raises(mca.UsageError, match="join"):
        _ = mca.open_endpoint().rank


def test_errors_cross_between_processes():
    near, far = mca.open_endpoint(), mca.open_endpoint()
    peer = near.add_peer(far.card)
    near.remove_peer(peer)
    error = pickle.loads(pickle.dumps(near.failure(peer)))
    assert isinstance(error, mca.PeerClosed) and error.peer == peer and "was removed" in str(error)


def test_warnings_reach_logging_and_not_stderr(monkeypatch, caplog, capfd):
    monkeypatch.setenv("MCA_transport_eagre_limit", "1")
    mca.Context()
    ((name, level, text),) = caplog.record_tuples
    assert (name, level) == ("mca_transport", logging.WARNING) and "transport_eager_limit" in text
    assert capfd.readouterr().err == ""
