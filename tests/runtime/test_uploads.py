"""A trial sends no request that can change something. Every address here is that of the test's own server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from textwrap import dedent

import pytest
from support.commands import python

from miscast.runtime import uploads
from miscast.runtime.uploads.policy import sending
from miscast.runtime.uploads.refusal import UploadRefused

BECAUSE = ", because a trial uploads nothing unless `--allow-uploads` is given"
PUT_REFUSED = f"a PUT request to 127.0.0.1 was not sent{BECAUSE}"
BATCH = "/me/model.git/info/lfs/objects/batch"
PRELUDE = f"import asyncio, os\nURL = os.environ['URL']\nBATCH = URL + {BATCH!r}\n"


class Storage(BaseHTTPRequestHandler):
    def answer(self):
        self.server.seen.append((self.command, self.path))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.answers.get(self.path.partition("?")[0], self.server.usual)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = answer

    def do_CONNECT(self):
        self.server.seen.append((self.command, self.path))
        self.send_error(403)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Storage) as server:
        server.seen, server.answers, server.usual = [], {}, (200, {}, b"GOOD")
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def changes(server):
    return [request for request in server.seen if request[0] not in ("GET", "HEAD")]


def unchecked(outcome):
    return [entry["message"] for entry in outcome.report["unchecked"]]


@pytest.fixture
def trial(bare_miscast, write, server, tmp_path):
    addresses = ("URL", "HF_ENDPOINT", "AWS_ENDPOINT_URL", "WANDB_BASE_URL", "MLFLOW_TRACKING_URI", "DVC_STUDIO_URL")
    addresses += (
        "COMET_URL_OVERRIDE",
        "CLEARML_API_HOST",
        "CLEARML_WEB_HOST",
        "CLEARML_FILES_HOST",
        "SWANLAB_API_HOST",
    )
    addresses += ("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL",)
    addresses += ("http_proxy", "https_proxy")  # so that whatever strays comes here too
    environment = {
        **dict.fromkeys(addresses, server.url),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"), "fake"),
        **dict.fromkeys(("HOME", "HF_HOME"), str(tmp_path / "home")),
        "no_proxy": "127.0.0.1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    (tmp_path / "home").mkdir()

    def trial(program, *, needs="", options=("--max-batches", "2"), runner=bare_miscast, **env):
        for module in needs.split():
            if not find_spec(module):
                pytest.skip(f"{module} is not installed")
        write("train.py", PRELUDE + dedent(program))
        return runner("run", *options, "train.py", env={**environment, **env})

    return trial


def assert_stopped(outcome, *messages):
    assert unchecked(outcome) == list(messages), outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert (outcome.status, outcome.report["outcome"], outcome.findings) == (0, "stopped", [])


def assert_finished(outcome):
    assert outcome.status == 0, outcome.stderr
    assert "trained\n" in outcome.stdout


HTTPX = """
    import {0}
    def send(method, url, body):
        return {0}.request(method, url, content=body).content
"""
ASYNC_HTTPX = """
    import {0}
    def send(method, url, body):
        return asyncio.run({0}.AsyncClient().request(method, url, content=body)).content
"""
# By the module that each needs.
CLIENTS = {
    "http": """
        import http.client
        def send(method, url, body):
            connection = http.client.HTTPConnection(URL.removeprefix("http://"))
            connection.request(method, url.removeprefix(URL), body)
            return connection.getresponse().read()
    """,
    "urllib": """
        from urllib.request import Request, urlopen
        def send(method, url, body):
            return urlopen(Request(url, body, method=method)).read()
    """,
    "urllib3": """
        import urllib3
        class NoRetry(urllib3.Retry):
            def increment(self, *args, **kwargs):
                raise SystemExit("retried")
        def send(method, url, body):
            return urllib3.PoolManager(retries=NoRetry(10)).request(method, url, body=body).data
    """,
    "requests": """
        import requests
        def send(method, url, body):
            return requests.request(method, url, data=body).content
    """,
    **{name: HTTPX.format(name) for name in ("httpx", "httpx2")},
    **{f"{name} asyncio": ASYNC_HTTPX.format(name) for name in ("httpx", "httpx2")},
    "aiohttp": """
        import aiohttp
        async def fetch(method, url, body):
            async with aiohttp.request(method, url, data=body) as response:
                return await response.read()
        def send(*request):
            return asyncio.run(fetch(*request))
    """,
    "tornado": """
        from tornado.httpclient import HTTPClient
        def send(method, url, body):
            return HTTPClient().fetch(url, method=method, body=body).body
    """,
    "pycurl": """
        import pycurl
        handle = pycurl.Curl()
        def send(method, url, body):
            handle.setopt(handle.URL, url)
            if body:
                handle.setopt(handle.POSTFIELDS, body)
            if method == "PUT":
                handle.setopt(handle.CUSTOMREQUEST, method)
            return handle.perform_rb()
    """,
    "curl_cffi": """
        from curl_cffi import requests
        def send(method, url, body):
            return requests.request(method, url, data=body).content
    """,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_downloads_and_does_not_upload(trial, server, client):
    program = """
        print(send("GET", URL + "/model.pt", None))
        print(send("POST", BATCH, b'{"operation": "download"}'))
        print(send("PUT", URL + "/secret-path?secret-query", b"secret-body"))
    """
    outcome = trial(dedent(CLIENTS[client]) + dedent(program), needs=client)
    assert outcome.stdout == "b'GOOD'\nb'GOOD'\n", outcome.stderr
    assert server.seen == [("GET", "/model.pt"), ("POST", BATCH)]
    assert_stopped(outcome, PUT_REFUSED)


def test_pycurl_is_held_in_a_copy_of_a_handle_and_in_a_group(trial, server):
    program = """
        import pycurl
        handle = pycurl.Curl()
        handle.setopt(pycurl.URL, URL)
        handle.setopt(pycurl.UPLOAD, 1)
        copy = handle.duphandle()
        handle.setopt(pycurl.HTTPGET, 1)
        print(handle.perform_rs())
        pycurl.CurlMulti().add_handle(copy)
    """
    outcome = trial(program, needs="pycurl")
    assert server.seen == [("GET", "/")]
    assert_stopped(outcome, PUT_REFUSED)


def test_a_request_written_line_by_line_is_refused(trial, server):
    outcome = trial("import http.client\nhttp.client.HTTPConnection(URL[7:]).putrequest('PUT', '/model.pt')")
    assert server.seen == []
    assert_stopped(outcome, PUT_REFUSED)


@pytest.mark.parametrize("client", ["urllib", "requests", "httpx2"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_through_a_proxy_the_message_names_the_real_host(trial, server, client, scheme):
    program = f"""
        print(send("GET", "http://storage.invalid/model.pt", None))
        print(send("PUT", "{scheme}://storage.invalid/model.pt", b"new"))
    """
    outcome = trial(dedent(CLIENTS[client]) + dedent(program), needs=client)
    assert server.seen == [("GET", "http://storage.invalid/model.pt")]
    assert_stopped(outcome, PUT_REFUSED.replace("127.0.0.1", "storage.invalid"))


@pytest.mark.parametrize("options", [(), ("--max-batches", "2", "--allow-uploads")])
def test_uploads_are_sent_outside_a_trial_or_when_allowed(trial, server, options):
    outcome = trial(dedent(CLIENTS["urllib"]) + "send('PUT', URL + '/model.pt', b'new')", options=options)
    assert server.seen == [("PUT", "/model.pt")]
    assert not [message for message in unchecked(outcome) if "upload" in message]


def test_a_child_is_held_too(trial, server, write):
    write("child.py", PRELUDE + dedent(CLIENTS["urllib"]) + "send('PUT', URL, b'new')")
    outcome = trial("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])")
    assert server.seen == []
    assert unchecked(outcome) == [PUT_REFUSED]


def test_the_program_goes_on_when_it_ignores_the_result(trial, server):
    program = """
        import requests, urllib.request
        requests.post(URL, json={"text": "starting"})
        requests.Session().put(URL, data=b"new")
        urllib.request.urlopen(URL, b"starting")
        print("trained")
    """
    outcome = trial(program, needs="requests")
    assert_finished(outcome)
    assert server.seen == []
    assert len(unchecked(outcome)) == 3


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("get", "https://host/model.pt", None),
        ("POST", "https://host/api/datasets/me/data/paths-info/refs%2Fpr%2F1", None),
        ("POST", "https://host/tenant/oauth2/v2.0/token", None),
        ("POST", "https://host/oauth/token", b"grant_type=client_credentials"),
        ("POST", "https://oauth2.googleapis.com/token", None),
        ("PUT", "http://host/latest/api/token", None),
        ("POST", f"https://host{BATCH}", '{"operation": "download"}'),
    ],
)
def test_requests_that_only_read(method, url, body):
    with sending(method, url, body=body):
        pass
    with pytest.raises(UploadRefused), sending("DELETE", url, body=body):
        pass


@pytest.mark.parametrize(
    ("method", "url", "body"),
    [
        ("put", "https://me:password@host:8443/oauth/token", None),
        ("POST", "https://host/upload?name=/oauth/token", None),
        ("POST", "https://host/token", None),
        ("POST", "https://host/oauth/token", b"grant_type=refresh_token"),
        ("POST", "https://host/api/models/me/model/commit/main", None),
        ("POST", f"https://host{BATCH}", '{"operation": "upload"}'),
        ("POST", f"https://host{BATCH}", iter([b'{"operation": "download"}'])),
        ("MKCOL", "host/folder", None),
    ],
)
def test_requests_that_may_write(method, url, body):
    with pytest.raises(UploadRefused) as refusal, sending(method, url, body=body):
        pass
    assert str(refusal.value) == f"a {method.upper()} request to host was not sent in this miscast trial"


def test_a_remote_address_is_named_by_its_scheme_alone():
    with pytest.raises(UploadRefused, match=r"^a write to s3:// storage was not sent"):
        uploads.refuse_remote_write("s3://key:secret@bucket/model")


def test_boto3_reads_and_neither_uploads_nor_retries(trial, server):
    server.answers["/"] = (200, {}, b'{"SecretString": "read"}')
    program = """
        import io, time, boto3
        s3 = boto3.client("s3", endpoint_url=URL)
        print(s3.get_object(Bucket="bucket", Key="model.pt")["Body"].read())
        print(boto3.client("secretsmanager", endpoint_url=URL).get_secret_value(SecretId="id")["SecretString"])
        s3.meta.events.register("needs-retry.s3", lambda **_: print("might retry"))
        s3.upload_file(__file__, "bucket", "model.pt")
        s3.upload_fileobj(io.BytesIO(bytes(9 << 20)), "bucket", "in-parts.pt")
        s3.delete_object(Bucket="bucket", Key="model.pt")
        print("trained")
        print(s3.put_object(Bucket="bucket", Key="model.pt", Body=io.BytesIO(b"new")))
    """
    outcome = trial(program, needs="boto3", AWS_RETRY_MODE="standard")
    assert outcome.stdout == "b'GOOD'\nread\ntrained\n", outcome.stderr
    assert server.seen == [("GET", "/bucket/model.pt"), ("POST", "/")]
    assert "Traceback" not in outcome.stderr
    assert {message.split()[1] for message in unchecked(outcome)} == {"PUT", "POST", "DELETE"}


def test_s3fs_reads_and_does_not_upload(trial, server):
    program = """
        import s3fs
        storage = s3fs.S3FileSystem(key="fake", secret="fake", endpoint_url=URL)
        print(storage.cat_file("bucket/model.pt"))
        storage.pipe_file("bucket/model.pt", b"new")
    """
    outcome = trial(program, needs="s3fs")
    assert outcome.stdout == "b'GOOD'\n", outcome.stderr
    assert changes(server) == []
    assert_stopped(outcome, PUT_REFUSED)


def test_arrow_reads_from_s3_and_writes_only_locally(trial, server):
    program = """
        import pyarrow as pa, pyarrow.dataset as ds, pyarrow.fs as fs, pyarrow.parquet as pq
        s3 = fs.S3FileSystem(access_key="fake", secret_key="fake", region="us-east-1", endpoint_override=URL)
        address = f"s3://fake:fake@bucket/data?region=us-east-1&scheme=http&endpoint_override={URL[7:]}"
        table = pa.table({"x": [1]})
        print(s3.get_file_info("bucket/data").size)
        for write in (
            lambda: s3.open_output_stream("bucket/data"),
            lambda: fs.FileSystem.from_uri(address)[0].delete_file("bucket/data"),
            lambda: pq.write_table(table, "data", filesystem=fs.SubTreeFileSystem("bucket", s3)),
            lambda: pq.write_table(table, address),
            lambda: pq.write_to_dataset(table, "bucket/data", filesystem=s3),
            lambda: ds.write_dataset(table, address, format="parquet"),
            lambda: fs.copy_files(__file__, "bucket/data", destination_filesystem=s3),
        ):
            try:
                write()
            except RuntimeError as error:
                print(error)
        pq.write_table(table, "local.parquet")
        print(pq.read_table("local.parquet") == table)
    """
    outcome = trial(program, needs="pyarrow")
    refused = "a write to s3:// storage was not sent in this miscast trial"
    assert outcome.stdout.splitlines() == ["4", *[refused] * 7, "True"], outcome.stderr
    assert changes(server) == []


@pytest.mark.parametrize(
    ("library", "call"),
    [
        ("hf_xet", "XetSession().new_upload_commit(endpoint=URL, token='fake', token_expiry_unix_secs=2**40)"),
        ("hf_xet", "upload_bytes([b'new'], URL, ('fake', 2**40), None, None, 'model')"),
        ("hf_transfer", "multipart_upload(__file__, [URL], 1 << 20, 1)"),
    ],
)
def test_the_native_uploaders_of_the_hub_are_refused(trial, server, library, call):
    outcome = trial(f"import {library}\n{library}.{call}", needs=library)
    assert server.seen == []
    assert_stopped(outcome, f"an upload by {library} was not sent{BECAUSE}")


@pytest.fixture
def empty_hub(server):
    server.usual = (404, {"X-Error-Code": "RepoNotFound"}, b"{}")
    server.answers["/api/whoami-v2"] = (200, {}, b'{"name": "me"}')
    server.answers["/api/validate-yaml"] = (200, {}, b"{}")
    server.answers["/api/models/me/base/paths-info/main"] = (200, {}, b"[]")


def test_pushes_to_the_hub_are_skipped(trial, server, empty_hub):
    program = """
        import huggingface_hub as hub
        print(hub.get_paths_info("me/base", ["config.json"]))
        repo = hub.create_repo("model", exist_ok=True).repo_id
        hub.create_branch(repo, branch="next")
        print(hub.upload_file(path_or_fileobj=b"new", path_in_repo="model.pt", repo_id=repo).repo_url.repo_id)
        print(hub.HfApi().upload_folder(repo_id=repo, folder_path=".", run_as_future=True).result().oid)
        hub.model_info(repo)
    """
    outcome = trial(program, needs="huggingface_hub")
    assert outcome.stdout.split() == ["[]", "me/model", "0" * 40], outcome.stderr
    assert changes(server) == [("POST", "/api/models/me/base/paths-info/main")]
    skipped = ("create_repo", "create_branch", "create_commit", "upload_folder")
    assert_stopped(
        outcome,
        *(f"`{name}` to 127.0.0.1 was not sent{BECAUSE}" for name in skipped),
        f"a repository on the Hub could not be read: it was never created{BECAUSE}",
    )


def test_an_old_release_of_the_hubs_client_can_be_imported(miscast, write):
    write("huggingface_hub/__init__.py", "")
    write("huggingface_hub/hf_api.py", "class HfApi:\n    def create_repo(self, token, name): ...\n")
    write("old.py", "import huggingface_hub.hf_api\nprint(huggingface_hub.hf_api.HfApi.__name__)\n")
    outcome = miscast("check", "old.py")
    assert (outcome.stdout, outcome.status) == ("HfApi\n", 0), outcome.stderr


def test_a_trainer_that_pushes_to_the_hub_still_trains(trial, server, empty_hub, miscast):
    program = """
        import torch, transformers as t
        model = t.GPT2LMHeadModel(t.GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8))
        rows = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 2
        settings = t.TrainingArguments("out", push_to_hub=True, max_steps=1, save_steps=1, disable_tqdm=True)
        trainer = t.Trainer(model, settings, train_dataset=rows)
        trainer.train()
        trainer.push_to_hub()
        model.push_to_hub("other")
        print("trained")
    """
    outcome = trial(program, needs="transformers accelerate", runner=miscast)
    assert_finished(outcome)
    assert changes(server) == []


TRACKERS = {
    "wandb": """
        os.environ["WANDB_MODE"] = "online"
        import wandb
        wandb.login(key="f" * 40)
        with wandb.init(project="p", mode="online", settings=wandb.Settings(mode="online")) as run:
            assert run.offline
            wandb.log({"loss": 1.0})
            run.log_artifact(__file__, name="model").wait()
    """,
    "mlflow": """
        import mlflow
        mlflow.set_tracking_uri(URL)
        mlflow.set_experiment("e")
        with mlflow.start_run() as run:
            mlflow.log_metric("loss", 1.0)
            mlflow.log_artifact(__file__)
        client = mlflow.MlflowClient(URL)
        client.create_registered_model("model")
        assert client.get_run(run.info.run_id).data.metrics == {"loss": 1.0}
    """,
    "comet_ml": """
        import comet_ml
        for start in (
            lambda: comet_ml.start(api_key="fake", online=True),
            lambda: comet_ml.Experiment("fake"),
            lambda: comet_ml.ExistingExperiment("fake", experiment_key="a" * 32),
        ):
            experiment = start()
            experiment.log_metric("loss", 1.0)
            experiment.end()
    """,
    "clearml": """
        from clearml import Task
        Task.set_offline(False)
        task = Task.init(project_name="p", task_name="t")
        task.get_logger().report_scalar("loss", "train", 1.0, 0)
        assert task.is_offline()
    """,
    "neptune": """
        import base64, json, neptune
        token = base64.b64encode(json.dumps({"api_address": URL, "api_url": URL}).encode()).decode()
        with neptune.init_run(project="me/p", api_token=token, mode="sync") as run:
            run["loss"].append(1.0)
    """,
    "neptune_scale": """
        import base64, json, neptune_scale
        token = base64.b64encode(json.dumps({"api_address": URL, "api_url": URL}).encode()).decode()
        with neptune_scale.Run(project="me/p", api_token=token, run_id="r", mode="async") as run:
            run.log_metrics({"loss": 1.0}, step=0)
    """,
    "swanlab": """
        import swanlab
        swanlab.login(api_key="fake", host=URL)
        swanlab.init(project="p", mode="online")
        swanlab.log({"loss": 1.0})
        swanlab.finish()
    """,
    "trackio": """
        os.environ["TRACKIO_SERVER_URL"] = URL
        import trackio
        trackio.init("p", space_id="me/dashboard")
        trackio.log({"loss": 1.0})
        trackio.finish()
    """,
    "aim": """
        import aim
        run = aim.Run(repo=URL.replace("http", "aim"))
        run.track(1.0, name="loss")
        run.close()
    """,
    "dvclive": """
        os.environ.update(DVC_STUDIO_TOKEN="fake", DVC_STUDIO_REPO_URL=URL)
        import dvclive, dvc_studio_client.config
        assert dvc_studio_client.config.get_studio_config() == {}
        with dvclive.Live() as live:
            live.log_metric("loss", 1.0)
            live.next_step()
    """,
}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_tracker_that_is_told_to_be_online_runs_offline(trial, server, tracker):
    outcome = trial(dedent(TRACKERS[tracker]) + "print('trained')", needs=tracker)
    assert_finished(outcome)
    assert set(server.seen) <= {("GET", "/api/whoami-v2")}  # Trackio names a run after its user
    assert not [message for message in unchecked(outcome) if " request to " in message]


def test_what_wandb_cannot_do_offline_is_not_the_programs_fault(trial, server):
    outcome = trial("import wandb\nwandb.init().use_artifact('data:latest').download()", needs="wandb")
    assert unchecked(outcome) == [f"a call that needs the server of wandb was not sent{BECAUSE}"]
    assert outcome.status == 0 and "Traceback" not in outcome.stderr  # not even from wandb's own hook


def test_wandbs_helper_process_writes_its_run_into_the_shadow(trial):
    program = """
        import glob, wandb
        with wandb.init() as run:
            run.log({"marked": 1})
        print([b"marked" in open(path, "rb").read() for path in glob.glob("wandb/offline-*/*.wandb")])
    """
    outcome = trial(program, needs="wandb")
    assert outcome.stdout == "[True]\n", outcome.stderr
    assert "permission denied" not in outcome.stderr


def test_an_abort_names_a_refused_write_as_a_possible_cause(trial):
    assert "the trial refused a write that it could not redirect" in trial("os.abort()").stderr


def test_mlflow_looks_up_models_on_its_server_and_cannot_join_its_experiments(trial, server):
    found = {"model_version": {"name": "base", "version": "3", "source": "there"}}
    server.answers["/api/2.0/mlflow/model-versions/get"] = (200, {}, json.dumps(found).encode())
    program = """
        import mlflow
        print(mlflow.MlflowClient().get_model_version("base", "3").source)
        mlflow.start_run(experiment_id="12")
    """
    outcome = trial(program, needs="mlflow")
    assert outcome.stdout == "there\n", outcome.stderr
    assert changes(server) == []
    assert_stopped(outcome, f"MLflow could not use an experiment or a run of its server{BECAUSE}")


def test_a_tracker_that_the_user_switched_off_stays_off():
    added = uploads.offline_environment({"WANDB_MODE": "disabled", "NEPTUNE_MODE": "async"})
    assert (added["WANDB_MODE"], added["NEPTUNE_MODE"]) == ("disabled", "offline")


def test_a_trial_leaves_wandbs_helper_process_to_the_outer_program_and_shares_its_own(trial):
    program = """
        import subprocess, sys
        print(repr(os.environ["WANDB_SERVICE"]), flush=True)
        os.environ["WANDB_SERVICE"] = "own"
        subprocess.run([sys.executable, "-c", "import os; print(os.environ['WANDB_SERVICE'])"])
    """
    assert trial(program, WANDB_SERVICE="outer").stdout == "''\nown\n"


def test_a_module_of_the_programs_may_have_a_trackers_name(trial, write):
    write("trackio.py", "def init(word):\n    print(word)")
    write("aim.py", "")
    assert_finished(trial("import aim, trackio\ntrackio.init('trained')"))


def test_installing_imports_no_client(tmp_path):
    program = "import sys; from miscast.runtime import uploads; uploads.install('.', print); print(*sys.modules)"
    modules = set(python("-c", program, cwd=tmp_path).stdout.split())
    assert "miscast.runtime.uploads" in modules
    assert not modules & {"http.client", "urllib.request", "urllib3", "requests"}
