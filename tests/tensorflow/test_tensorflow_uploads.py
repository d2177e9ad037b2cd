"""What TensorFlow's own native code may send in a trial. Its proxy, and so all that it reaches, is the test's."""

import select
import socket
import sys
import threading
from contextlib import suppress

import pytest

PROGRAM = """
import sys, tensorflow as tf
def attempt(call):
    try:
        call()
    except Exception:
        pass
@tf.function
def save():
    prefix = tf.strings.join(["gs://", "bucket/model"])
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["w"], shape_and_slices=[""], tensors=[tf.ones(2)])
attempt(lambda: tf.raw_ops.ReadFile(filename="gs://bucket/model"))
attempt(save)
attempt(lambda: tf.profiler.experimental.client.monitor(sys.argv[1], 1))  # by gRPC, and with no retry
rows, service = tf.data.Dataset.range(3), tf.data.experimental.service
dispatcher = service.DispatchServer()
worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
print([int(row) for row in rows.apply(service.distribute("parallel_epochs", dispatcher.target))])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="tests seccomp")
def test_native_code_downloads_and_serves_itself_and_sends_nothing(miscast, write):
    write("program.py", PROGRAM)
    requests = []

    def serve():
        with suppress(OSError):
            while True:
                with proxy.accept()[0] as client:
                    requests.append(client.recv(99).split()[1])

    with socket.create_server(("127.0.0.1", 0)) as proxy, socket.create_server(("127.0.0.1", 0)) as stranger:
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (proxy, stranger)]
        threading.Thread(target=serve, daemon=True).start()
        env = {
            **dict.fromkeys(("http_proxy", "https_proxy"), f"http://{addresses[0]}"),
            "no_proxy": "localhost,127.0.0.1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "fake",
            "NO_GCE_CHECK": "true",
        }
        outcome = miscast("run", "--timeout", "40", "program.py", addresses[1], env=env)
        proxy.shutdown(socket.SHUT_RDWR)
        visited = select.select([stranger], [], [], 0)[0]
    gaps = [entry["message"].partition(",")[0] for entry in outcome.report["unchecked"]]
    if any("seccomp" in gap for gap in gaps):
        pytest.skip("this system has no seccomp notification")
    assert gaps == [f"a connection of `tensorflow` to {each} was refused" for each in addresses], outcome.stderr
    assert (requests, visited) == ([b"storage.googleapis.com:443"], [])  # a write would go to www.googleapis.com
    assert outcome.stdout == "[0, 1, 2]\n", outcome.stderr
