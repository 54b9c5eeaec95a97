"""Test which words of a command are stored."""

import base64
import random
import shlex
import string
import uuid

import pytest

from sidecar.core.bundle import programs
from sidecar.core.bundle.masking import masked

HOST = {"HF_TOKEN": "opensesame", "DB_PASS": "plum", "INNOCENT": "correcthorse", "PHRASE": "battery; staple"}
HOST |= {"PWD": "/work/project", "SHELL": "/bin/bash", "SLURM_JOB_NAME": "train.py", "BATCH": "64"}
HOST |= {"DB_PASSWORD_PROD": "tiger", "SECRET_KEY_BASE": "lime", "PASSWORD_FILE": "/pw"}


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --batch-size 64 --lr 1e-4 --max-tokens 64 --tokenizer gpt2 --max_new_tokens=128 --seed -1",
        "python -u /work/project/train.py --amp true --pin-memory --num-key-value-heads 8 --pad-token-id 0 -p 8000",
        "python train.py lr=0.1 +model.depth=50 gpus=[0,1] --device cuda:0 --shape 1x3x224x224 -n8 --arch resnet50",
        "vllm serve meta-llama/Llama-3.1-8B-Instruct Qwen/Qwen3-30B-A3B-FP8 TinyLlama/TinyLlama-1.1B-Chat-v1.0",
        "./app mistralai/Mixtral-8x7B-v0.1 llama-2-7b.Q4_K_M.gguf yolov8n.engine GPT2LMHeadModel MobileNetV3Large",
        "python -m vllm.entrypoints.openai.api_server --token-file /run/hf --use-auth-token --dtype bfloat16",
        "python train.py --data s3://datasets/imagenet/train --out runs/2026-01-01_12-00-00 --url http://localhost:80/v1",
        "docker run --rm -t -p 80:80 -u 1000:1000 -v /data:/data:ro --mount type=bind,src=/a,dst=/b app:3f9c2e1a7b x",
        "docker run -e HF_TOKEN --gpus device=0,1 -t nvcr.io/nvidia/pytorch:25.01-py3 torchrun --nnodes=1 train.py",
        """/bin/bash -lc 'cd /app && exec python train.py --steps "$1" --token $HF_TOKEN >log 2>&1' sh 5""",
        """python serve.py --config '{"max_tokens": 64, "dtype": "fp8", "sizes": [1, 2]}'""",
        "ros2 run perception detector --ros-args -p rate:=30 -p model:=yolo -r __ns:=/front",
        "./isaaclab.sh -p scripts/train.py --task Isaac-Ant-v0 --lowpass 0.5 --bypass cache",
        "docker compose -p robots up",
        "ffmpeg -preset fast -a 3 -w wide --password-length 8 --secrets-dir /run/keys",
        "/opt/x7Kq/a1b2c3d4e5 count 5",
    ],
)
def test_what_identifies_a_run_stays(line):
    assert masked(shlex.split(line), HOST) == shlex.split(line)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("--token hunter2 --batch-size 64", "--token *** --batch-size 64"),
        ("--api-key=hunter2 --password 123456 -token abc", "--api-key=*** --password *** -token ***"),
        ("--api-key one two three --lr 1", "--api-key *** *** *** --lr 1"),
        ("--token -Xy7 --clientSecret abc --wandb.key abc", "--token *** --clientSecret *** --wandb.key ***"),
        ("--access-key-id abc --tokens abc", "--access-key-id *** --tokens ***"),
        ("hf_token=hunter2 +db.password=a,b REGION=west", "hf_token=*** +db.password=*** REGION=***"),
        ("--set auth.token=abc --opt=a=1,secret=b,c", "--set auth.token=*** --opt=a=1,secret=***"),
        ("""--a=--token,abc '["--token", "abc"]'""", """--a=--token,*** '["--token", "***"]'"""),
        ("--dbpass abc --wandbkey=abc --dbpwd 1234", "--dbpass *** --wandbkey=*** --dbpwd ***"),
        ("--lr 1 --mysqlpwd abc --xq7zk2vb9w abc", "--lr 1 *** *** *** ***"),
        ("api_key:=abc -p db.password:=abc", "api_key:=*** -p db.password:=***"),
        ("--pw swordfish --psw hunter --psk hunter", "--pw *** --psw *** --psk ***"),
        ("--password-prod 123456 --db-secret-old=7", "--password-prod *** --db-secret-old=***"),
        ("tiger --x lime", "${DB_PASSWORD_PROD} --x ${SECRET_KEY_BASE}"),
        ("set api_key hunter2", "set api_key ***"),
        ("-p hunter2 -k abc -phunter2 -t=abc", "-p *** -k *** -p*** -t=***"),
        ("-u me:hunter2 --user=me:hunter2", "-u me:*** --user=me:***"),
        ("-H 'Authorization: Bearer abc' -H X-Api-Key:abc", "-H 'Authorization: ***' -H X-Api-Key:***"),
        ("--db postgres://me:p/a@ss@db:5432/main", "--db postgres://***@db:5432/main"),
        ("--db=me:hunter2@db uri=redis://:abc@db", "--db=***@db uri=redis://***@db"),
        ("'https://store/data.tar?X-Amz-Signature=abc&x=1'", "https://store/data.tar?***"),
        ("https://hooks/services/T0A1B2C3D4/x8Kq2LmZ9vB4nR7t", "https://hooks/services/***"),
        ("https://store/a?mail=a@b", "https://***"),
        ("""'{"api_key": "abc", "n": 2, "auth": {"a": 1}}'""", """'{"api_key": "***", "n": 2, "auth": "***"}'"""),
        ("""--c='{"a": ["http://u:p@h", "a b"]}'""", """--c='{"a": ["http://***@h", "***"]}'"""),
        ("""'{"token": "abc"'""", "***"),
        ("--prompt 'my words' --x 'p@$$w0rd!'", "--prompt *** --x ***"),
        ("hf_abcdefghijkl sk-live-abc AKIAIOSFODNN7EXAMPLE", "*** *** ***"),
        ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY /data/a3f9c2e1d4b7/x.pt", "*** /data/***/x.pt"),
        ("--a opensesame --b=plum --c correcthorse plumb", "--a ${HF_TOKEN} --b=${DB_PASS} --c ${INNOCENT} plumb"),
    ],
)
def test_a_secret_in_an_argument_goes(given, stored):
    start = ["python", "train.py"]
    assert masked(start + shlex.split(given), HOST) == start + shlex.split(stored)
    assert masked(start + shlex.split(stored)) == start + shlex.split(stored)
    script = masked(["sh", "-c", f"cd /app && python train.py {given}"], HOST)[2]
    assert shlex.split(script) == ["cd", "/app", "&&", *start, *shlex.split(stored)]


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("cd x; low=b; OTHER='c d' run --lr=1 lr=2", "cd x; low=***; OTHER=*** run --lr=1 lr=2"),
        ("export low=b A=c && run", "export low=*** A=*** && run"),
        ("echo hunter2 | login && run # hunter2", "echo *** | login && run #***"),
        ("docker login -u me -p abc; wandb login abc", "docker login -u me -p ***; wandb login ***"),
        ("mysql -u me -phunter -P 3306; mysql -p 123456", "mysql -u me -p*** -P 3306; mysql -p ***"),
        ("redis-cli -a hunter -p 6379; 7z x -phunter a.7z", "redis-cli -a *** -p 6379; 7z x -p*** a.7z"),
        ("run --token \\\n hunter2", "run --token \\\n ***"),
        ("run --x battery; staple", "run --x ${PHRASE}"),
        ("run <<END\nhunter2\nEND", "run ***"),
        ("run --token 'hunter2", "run --token ***"),
        ("""bash -c 'run --token "hunter2"'""", "bash -c 'run --token ***'"),
    ],
)
def test_a_script_keeps_its_shape(given, stored):
    assert masked(["sh", "-c", given], HOST)[2] == stored
    assert masked(["sh", "-c", stored])[2] == stored


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("env -i 'low=a b' A=1 train lr=0.1", "env -i low=*** A=*** train lr=0.1"),
        ("docker run -e a=1 -itea=1 --env=a=1 app a=1", "docker run -e a=*** -itea=*** --env=a=*** app a=1"),
        ("docker run app x8Kq2LmZ9vB4nR7t", "docker run app ***"),
        ("docker run app --token hunter2", "docker run app --token ***"),
        ("apptainer exec docker://me:hunter2@host/app x", "apptainer exec docker://***@host/app x"),
        ("apptainer exec --docker-password hunter2 a.sif x.py", "apptainer exec --docker-password *** *** x.py"),
        ("docker run -p 80:80 db mysql -phunter", "docker run -p 80:80 db mysql -p***"),
        ("sshpass -p hunter2 python x.py", "sshpass -p *** python x.py"),
    ],
)
def test_a_secret_among_the_launchers_goes(given, stored):
    assert masked(shlex.split(given)) == shlex.split(stored)


def test_inline_code_goes():
    command = masked(["python", "-c", "login('hunter2')"])
    assert command[2].startswith("***") and len(command[2]) == 7 and masked(command) == command


def drawn(alphabet, length):
    return lambda chance: "".join(chance.choices(alphabet, k=length))


KINDS = {
    "hex 32": drawn("0123456789abcdef", 32),
    "letters and digits 20": drawn(string.ascii_letters + string.digits, 20),
    "lower case 20": drawn(string.ascii_lowercase, 20),
    "lower case and digits 16": drawn(string.ascii_lowercase + string.digits, 16),
    "upper case and digits 20": drawn(string.ascii_uppercase + string.digits, 20),
    "base64 40": lambda chance: base64.b64encode(chance.randbytes(30)).decode(),
    "base64url 43": lambda chance: base64.urlsafe_b64encode(chance.randbytes(32)).decode().rstrip("="),
    "uuid": lambda chance: str(uuid.UUID(bytes=chance.randbytes(16))),
}


@pytest.mark.parametrize("kind", KINDS)
def test_random_tokens_go_with_no_name_to_announce_them(kind):
    chance = random.Random(1)
    tokens = [KINDS[kind](chance) for _ in range(2000)]
    kept = [token for token in tokens if token in masked(["python", "train.py", token])[2]]
    assert len(kept) <= 20, kept


def test_no_command_is_too_odd_to_mask_and_to_name():
    chance = random.Random(2)
    pieces = ["python", "sh", "-c", "-m", "docker", "run", "env", "-e", "--token", "--entrypoint", "a.py", "x=1", "--"]
    pieces += [*"'\"\\;|=,:@/{}[]$#<-* \n", "", "http://", "Zq8Kx2Lm9vB4", "\udcff", "é"]
    for _ in range(5000):
        command = ["".join(chance.choices(pieces, k=chance.choice([1, 1, 1, 4]))) for _ in range(chance.randrange(8))]
        once = masked(command)
        assert len(once) == len(command)
        assert "\udcff" not in "".join(once)
        programs.of(once)
