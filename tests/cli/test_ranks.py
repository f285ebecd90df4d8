"""Programs of several processes: ranks on gloo over loopback, and DataLoader workers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from harness.cli import breaks, run_cli
from harness.debuggee import PATIENCE
from harness.rows import of_kind, text, walk, with_scene
from torchloupe.views.rows import outline, rank_rows

pytestmark = pytest.mark.full

PROGRAMS = Path(__file__).parent / "programs"


def torchrun(directory):
    # Through files, because torchrun's usual store listens on every interface.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
    endpoint = f"--rdzv-endpoint={directory / 'meeting'}"
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, endpoint]


def verdicts(rows):
    return {row["label"]: row["data"]["verdict"] for row in walk(rows) if "verdict" in row["data"]}


def spawn(directory):
    return []


@pytest.mark.parametrize("launcher", [torchrun, pytest.param(spawn, marks=pytest.mark.full)])
def test_each_rank_is_reported_and_a_spoilt_replica_is_flagged(tmp_path, launcher):
    program = PROGRAMS / "ddp.py"
    options = ["--json", "--stops", 2, "--depth", 2, "--show", "x", "--compare", "layers"]
    done = run_cli(
        "run",
        *options,
        *breaks(program),
        *launcher(tmp_path),
        program,
        tmp_path / "store",
        env={**os.environ, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
    assert done.status == 0, done.err
    assert sorted(stop["rank"] for stop in done.stops) == [0, 0, 1, 1]
    assert len({(stop["rank"], stop["pid"]) for stop in done.stops}) == 2
    for stop in done.stops:
        assert round(stop["answers"][0]["rows"][0]["data"]["mean"] / 100) == stop["rank"]
    compared = [verdicts(stop["answers"][1]["rows"]) for stop in done.stops]
    before, after = filter(None, compared)
    assert compared[-1] == after
    buffers = {"1.running_mean": "differs", "1.running_var": "differs"}
    assert {name: said for name, said in before.items() if said != "same"} == buffers
    assert after == {**before, "2.bias": "diverged"}


@pytest.mark.parametrize("use_socket", [True, pytest.param(False, marks=pytest.mark.full)])
def test_looking_at_one_rank_while_its_peer_waits_in_an_all_reduce(debug, tmp_path, use_socket):
    path, store = PROGRAMS / "blocked_peer.py", str(tmp_path / "store")
    with subprocess.Popen([sys.executable, path, "1", store], stdout=subprocess.PIPE) as peer:
        try:
            program = debug(path, arguments=["0", store], use_socket=use_socket).wait()
            title = program.channel.ask("panel", frame=program.frame)["title"]
            assert title.startswith("rank 0 · blocked_peer.py")

            (sharded,) = program.ask("show", "sharded")
            assert sharded["data"]["shape"] == [2, 3] and sharded["data"]["max"] == 5
            assert "Shard(dim=0) local [1, 3]" in sharded["detail"]
            assert sharded["children"][0]["label"] == "local shard"
            assert "Partial(sum)" in program.ask("show", "summed", 0)[0]["detail"]
            (layer,) = program.ask("show", "fsdp[0]")
            assert layer["data"]["parameters"] == 30
            assert layer["children"][0]["data"]["shape"] == [6, 4]

            asked = [("panel", None), ("lineage", "loss"), ("hooks", None), ("memory", None)]
            for query, target in asked:
                rows = program.ask(query, target, 3)
                assert not of_kind(rows, "error") and not of_kind(rows, "finding"), text(rows)
            for target in ("sharded", "summed", "fsdp", "ddp"):
                assert program.channel.ask("hover", frame=program.frame, expression=target)
                assert program.channel.ask("sample", frame=program.frame, target=target)["items"]
            assert peer.poll() is None

            # A collective that rank 0 alone had started would have met the peer's.
            expected = "[3.0] [48.0, 3.0, 9.0]"
            assert expected in program.finish()
            assert expected in peer.communicate(timeout=PATIENCE)[0].decode()
        finally:
            peer.kill()


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
@pytest.mark.full
def test_dataloader_workers_stop_by_themselves_and_give_the_same_batches(method):
    program = PROGRAMS / "loader.py"
    plain = subprocess.check_output([sys.executable, program, method], text=True, timeout=PATIENCE)
    done = run_cli("run", "--json", *breaks(program), program, method)
    assert done.status == 0, done.err
    assert [line for line in done.err.splitlines() if line[:2] == "[["] == plain.splitlines()
    # The second epoch's worker is forked from a process that has a channel open.
    assert [stop["function"] for stop in done.stops] == ["__getitem__", "<module>", "__getitem__"]
    assert len({stop["pid"] for stop in done.stops}) == 3
    shown = [of_kind(stop["answers"][0]["rows"], "tensor")[0]["label"] for stop in done.stops]
    assert shown == ["item", "batch", "item"]


def sample(value):
    return with_scene(lambda scene: rank_rows.sample(scene, "value"))


def compare(*samples):
    given = [{"rank": rank, "sample": each} for rank, each in enumerate(samples)]
    return outline.unfold(rank_rows.compare("value", given)[1], 3)


def replica(value, moment, group=(0, 1)):
    made = sample(value)
    made["items"]["value"]["replicas"] = list(group)
    return {**made, "moment": moment}


def test_equal_statistics_do_not_hide_a_difference():
    x = torch.tensor([[1.0, 2.0], [3.0, float("nan")]])
    assert verdicts(compare(sample(x), sample(x.T.contiguous().T))) == {"value": "same"}
    rows = compare(sample(x), sample(x.flip(0)))
    assert verdicts(rows) == {"value": "differs"}
    assert [row["label"] for row in rows[0]["children"]] == ["rank 0", "rank 1"]


def test_replicas_have_diverged_only_at_the_same_moment_and_in_one_group():
    old, new = torch.zeros(2), torch.ones(2)
    assert verdicts(compare(replica(old, "now"), replica(new, "now"))) == {"value": "diverged"}
    assert verdicts(compare(replica(old, "now"), replica(new, "later"))) == {"value": "differs"}
    apart = compare(replica(old, "now", [0, 2]), replica(new, "now", [1, 3]))
    assert verdicts(apart) == {"value": "differs"}


def test_what_cannot_be_compared_is_never_called_the_same():
    unread = sample(torch.ones(2, device="meta"))
    assert verdicts(compare(unread, unread)) == {"value": "unknown"}
    assert "only rank 0 has answered" in text(compare(sample(nn.Linear(1, 1))))
    failed = with_scene(lambda scene: rank_rows.sample(scene, "absent"))
    assert "rank 1  not compared: there is no variable absent" in text(compare(sample(1), failed))
    with_bias, without = sample(nn.Linear(1, 1)), sample(nn.Linear(1, 1, bias=False))
    assert "bias  absent on rank 1" in text(compare(with_bias, without))
    assert compare({"items": 3})[0]["kind"] == "error"


def test_each_rank_records_a_file_of_its_own(tmp_path):
    program = [*torchrun(tmp_path), PROGRAMS / "ddp.py", tmp_path / "store"]
    environment = {**os.environ, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    done = run_cli("record", "-o", tmp_path / "a.loupe", *program, env=environment)
    files = sorted(tmp_path.glob("*.loupe"))
    assert [file.name for file in files] == ["a.rank0.loupe", "a.rank1.loupe"], done.err
    assert "its input differs" in run_cli("diff", *files).out


def test_exit_waits_for_every_rank(tmp_path):
    program = [*breaks(PROGRAMS / "ddp.py"), *torchrun(tmp_path), PROGRAMS / "ddp.py"]
    environment = {**os.environ, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    done = run_cli("run", "--json", "--exit", *program, tmp_path / "store", env=environment)
    assert (done.status, sorted(stop["rank"] for stop in done.stops)) == (0, [0, 1])
