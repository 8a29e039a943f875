"""Real clients, against a server on loopback that records what reaches it."""

import http.server
import json
import os
import sys
import threading

import pytest
from sandboxed import Sandboxed, needs_kernel, write

from gradsleuth.sandbox.access import Access
from gradsleuth.sandbox.daemons import daemon_in
from gradsleuth.sandbox.inside.http import publishes
from gradsleuth.sandbox.programs import HELD_BACK, PUBLISHERS, QUEUES

FIRST, RERUN = Access(sockets=True, downloads=True), Access()
OPEN = Access(sockets=True, downloads=True, publishes=True)
RUN = {"run": {"info": {"run_id": "a" * 32}, "data": {"params": [{"key": "k", "value": "rows"}]}}}


class Recorder(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.server.seen.append((self.command, self.path.partition("?")[0]))
        self.rfile.read(int(self.headers.get("Content-Length") or 0))
        body = b"[]" if "paths-info" in self.path else b"rows"
        if "/mlflow/" in self.path:
            body = json.dumps(RUN if "runs/get" in self.path else {}).encode()
        missing = "get-by-name" in self.path
        if missing:
            body = b'{"error_code": "RESOURCE_DOES_NOT_EXIST"}'
        self.send_response(404 if missing else 200)
        for header in {"Content-Length": len(body), "ETag": "1", "X-Repo-Commit": "a" * 40}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def execute(tmp_path, server):
    """Gives a script's output, what it was kept from, and the writes that reached the server."""
    url = server.url
    env = {
        "URL": url,
        "HOME": str(tmp_path),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
        "DO_NOT_TRACK": "1",
        "HF_ENDPOINT": url,
        "HF_HOME": str(tmp_path / "hf"),
        "HF_TOKEN": "hf_dummy",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_BASE_URL": url,
        "WANDB_API_KEY": "0" * 40,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DISABLE_UPDATE_CHECK": "true",
        "COMET_URL_OVERRIDE": f"{url}/clientlib/",
        "COMET_API_KEY": "dummy",
        "COMET_ERROR_TRACKING_ENABLE": "false",
        "COMET_AUTO_LOG_ENV_CLOUD": "false",
        "COMET_AUTO_LOG_ENV_DETAILS": "false",
    }

    def execute(script, access, kind="bare mirror", **more):
        write(tmp_path, {"train.py": script, "out/model.bin": "weights"})
        server.seen.clear()
        with Sandboxed(tmp_path, kind) as workspace:
            workspace.stand_in_for((*PUBLISHERS, *QUEUES))
            output = workspace.run("train.py", int(access.sockets), access=access, env=env | more)
            held = workspace.shadow.notes(HELD_BACK)
        return output.split(), held, [it for it in server.seen if it[0] not in ("GET", "HEAD")]

    return execute


STACKS = """
    import asyncio, os, subprocess, sys, urllib.request
    import aiohttp, httpx2, requests, urllib3

    url, online = os.environ["URL"] + "/secret", int(sys.argv[1])

    async def awaited(method):
        async with aiohttp.ClientSession() as session, httpx2.AsyncClient() as client:
            async with session.request(method, url, raise_for_status=True) as response:
                return await response.text(), (await client.request(method, url)).text

    for method in ["GET"] * online + ["POST", "PUT", "DELETE"]:
        data = None if method == "GET" else b"weights"
        request = urllib.request.Request(url, data, method=method)
        print(urllib.request.urlopen(request).read().decode())
        print(urllib3.request(method, url, body=data).data.decode())
        print(requests.request(method, url, data=data).text)
        print(httpx2.request(method, url, content=data).raise_for_status().text)
        print(*asyncio.run(awaited(method)))
    child = f"import urllib.request; urllib.request.urlopen({url!r}, b'from another rank')"
    subprocess.run([sys.executable, "-c", child], check=True)
"""


def test_every_http_stack_reads_and_none_writes(execute):
    held = [f"{method} requests to 127.0.0.1" for method in ("DELETE", "POST", "PUT")]
    assert execute(STACKS, FIRST) == (["rows"] * 6 + ["{}"] * 18, held, [])
    assert execute(STACKS, RERUN) == (["{}"] * 18, held, [])
    output, held, writes = execute(STACKS, OPEN)
    assert (output, held, len(writes)) == (["rows"] * 24, [], 19)


def test_a_server_of_the_scripts_own_gets_its_requests(execute):
    script = """
        import threading, http.server, urllib.request

        class Simulator(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.send_response(201), self.end_headers()

        server = http.server.HTTPServer(("127.0.0.1", 0), Simulator)
        threading.Thread(target=server.handle_request, daemon=True).start()
        print(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}", b"").status)
    """
    assert execute(script, FIRST) == (["201"], [], [])


def test_no_mail_is_sent(execute):
    script = "import smtplib; print(smtplib.SMTP().sendmail('me', ['you'], 'done'))"
    assert execute(script, FIRST) == (["{}"], ["e-mail"], [])


HUB = """
    import sys
    import huggingface_hub as hub

    if int(sys.argv[1]):
        hub.HfApi().get_paths_info("a/b", ["config.json"])
    print(open(hub.hf_hub_download("a/b", "config.json")).read())
    print(hub.create_repo("me/model", exist_ok=True).repo_id)
    hub.upload_file(path_or_fileobj=b"weights", path_in_repo="a", repo_id="me/model").commit_url
    hub.upload_folder(repo_id="me/model", folder_path="out", run_as_future=True).result().oid
    hub.HfApi().create_commit("me/model", [hub.CommitOperationDelete("a")], commit_message="x")
    if int(sys.argv[1]):
        hub.create_tag("me/model", tag="v1")
"""


@needs_kernel
@pytest.mark.parametrize("kind", ["user overlay", pytest.param("mirror", marks=pytest.mark.slow)])
def test_the_hub_is_read_and_not_pushed_to(execute, kind):
    output, held, writes = execute(HUB, FIRST, kind)
    assert (output, writes) == (["rows", "me/model"], [("POST", "/api/models/a/b/paths-info/main")])
    assert "uploads to me/model on the Hugging Face Hub" in held


TRAINER = """
    import os, sys, torch, transformers

    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
    rows = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 8
    os.environ["MLFLOW_TRACKING_URI"] = os.environ["URL"]
    arguments = transformers.TrainingArguments(
        "checkpoints", max_steps=2, save_steps=1, push_to_hub=True, hub_model_id="me/model",
        report_to=["mlflow", "wandb"], use_cpu=True,
    )
    trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, None, rows)
    trainer.train()
    trainer.push_to_hub()
    print("pushed")
"""


@pytest.mark.slow
@needs_kernel
@pytest.mark.parametrize(("access", "kind"), [(FIRST, "mirror"), (RERUN, "overlay")])
def test_a_trainer_that_pushes_and_logs_runs_to_its_end(execute, access, kind):
    output, held, writes = execute(TRAINER, access, kind)
    assert (output[-1], writes) == ("pushed", [])
    assert "uploads to me/model on the Hugging Face Hub" in held


BUCKET = """
    import io, sys
    import boto3

    s3 = boto3.client("s3")
    if int(sys.argv[1]):
        print(s3.get_object(Bucket="data", Key="rows")["Body"].read().decode())
    s3.upload_file("out/model.bin", "models", "small")
    s3.upload_fileobj(io.BytesIO(bytes(9 << 20)), "models", "in parts")
    s3.delete_object(Bucket="models", Key="published")
"""


def test_a_bucket_is_read_and_not_changed(execute):
    assert execute(BUCKET, FIRST) == (["rows"], ["changes to the bucket models"], [])


MLFLOW = """
    import os, sys
    import mlflow

    mlflow.set_tracking_uri(os.environ["URL"])
    if int(sys.argv[1]):
        print(mlflow.get_run("a" * 32).data.params["k"])
    mlflow.set_experiment("tuning")
    with mlflow.start_run() as run:
        mlflow.log_params({"rate": 0.1})
        mlflow.log_metric("loss", 2.5, step=1)
        mlflow.log_artifact("out/model.bin")
    client = mlflow.MlflowClient(os.environ["URL"])
    print(client.get_run(run.info.run_id).data.metrics["loss"])
    client.create_registered_model("best")
"""


@pytest.mark.parametrize("access", [FIRST, pytest.param(RERUN, marks=pytest.mark.slow)])
def test_mlflow_logs_to_the_shadow_whatever_uri_the_script_sets(execute, access):
    output = ["rows"] * access.sockets + ["2.5"]
    assert execute(MLFLOW, access) == (output, ["logging to MLflow at 127.0.0.1"], [])


TRACKERS = {
    "Weights & Biases": """
        import wandb
        wandb.login()
        with wandb.init(project="p", mode="online", config={"rate": 0.5}) as run:
            wandb.log({"loss": 1})
            run.log_artifact("out/model.bin")
            print(wandb.config.rate)
        wandb.init(settings=wandb.Settings(mode="online")).finish()
    """,
    "Comet": """
        import comet_ml
        experiment = comet_ml.Experiment()
        experiment.log_metric("loss", 1)
        experiment.log_model("model", "out/model.bin")
        experiment.end()
        comet_ml.start(online=True).end()
        print(0.5)
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_tracker_stays_off_though_the_script_asks_for_it(execute, server, tracker):
    assert execute(TRACKERS[tracker], FIRST) == (["0.5"], [f"a run on {tracker}"], [])
    assert server.seen == []


def test_other_programs_read_and_neither_push_nor_queue(execute, tmp_path, monkeypatch):
    write(tmp_path, {"bin/sbatch": "#!/bin/sh\necho queued"})
    (tmp_path / "bin/sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")
    script = """
        import os
        assert not os.system("curl -fsS $URL && curl -T out/model.bin $URL && git push $URL main")
        assert os.system("sbatch job.sh")
    """
    held = ["a job for sbatch", "what curl would have sent", "what git would have sent"]
    assert execute(script, FIRST) == (["rows"], held, [])


@pytest.mark.parametrize(
    ("line", "sends"),
    [
        ("aws s3 sync out s3://bucket/run --quiet", True),
        ("aws s3 sync s3://bucket/data out", False),
        ("aws s3 rm s3://bucket/old", True),
        ("gcloud storage cp gs://bucket/data -", False),
        ("scp -i out host:data .", False),
        ("rsync -a out me@host:runs", True),
        ("curl -sX POST address", True),
        ("curl -fsSL -o data address", False),
        ("git stash push", False),
    ],
)
def test_a_copy_is_held_back_by_its_direction(tmp_path, monkeypatch, line, sends):
    write(tmp_path, {"out": "", "storage": ""})
    monkeypatch.chdir(tmp_path)
    name, *words = line.split()
    assert PUBLISHERS[name](words) == sends


def test_a_request_is_judged_by_what_it_does_and_not_by_its_method_alone():
    assert not publishes("POST", "/oauth2/v4/token")
    assert not publishes("POST", "/a/b.git/git-upload-pack")
    assert publishes("POST", "/a/b.git/git-receive-pack")
    assert publishes("PUT", "/bucket/token")
    assert publishes("GET", "/api/models/a/b/xet-write-token/main")


@pytest.mark.parametrize(
    ("line", "script", "daemon"),
    [
        ("/usr/bin/srun -n 2 python train.py", "", "srun"),
        ("env A=1 docker run image", "", "docker"),
        ("bash job.sh", "set -e\ncd here && nohup sbatch train.slurm", "sbatch"),
        ("bash job.sh", "# Start it with: sbatch job.sh\npython train.py --ray 3", None),
        ("mpirun --hostfile nodes python train.py", "", "mpirun"),
        ("mpirun -n 2 python train.py", "", None),
        ("python train.py hydra/launcher=submitit_slurm", "", "submitit"),
        ("python train.py", "import ray\nray.init(address='auto')", "ray"),
        ("python train.py --env docker", "import ray\nray.init(num_cpus=2)\nscreen = 1", None),
    ],
)
def test_a_launcher_that_hands_work_to_a_daemon_is_recognised(tmp_path, line, script, daemon):
    write(tmp_path, {"train.py" if "import" in script else "job.sh": script})
    command = [sys.executable if word == "python" else word for word in line.split()]
    assert daemon_in(command, str(tmp_path), {}) == daemon
