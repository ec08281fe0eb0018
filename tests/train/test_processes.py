"""Two processes of two devices each, on loopback, against one process of four."""

import re
import signal
import socket

import numpy as np
import pytest

import jaxsparse as js
from jaxsparse import processes, train
from jaxsparse.engine import loader
from jaxsparse.runs import checkpoints
from tests.helpers import assert_close
from tests.train.runs import finish, losses, records, start, wait_for_step

STEPS = 40
RUN = "-m", "tests.train.watched_run", "--steps", STEPS, "--eval-every", 20, "--save-every", 5
RUN += "--seed", 280  # Its first scans are small, so the plan has to grow.


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_pair(run, *flags, slurm=False):
    address, pair = f"127.0.0.1:{free_port()}", []
    for i in "01":
        environment = {"READS": f"{run}.reads{i}", "JAX_COORDINATOR_BIND_ADDRESS": address}
        own = "--coordinator", address, "--processes", 2, "--process-id", i
        if slurm:
            variables = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "PROCID": i}
            environment |= {f"SLURM_{name}": value for name, value in variables.items()}
            environment |= {"SLURM_LOCALID": i, "JAX_COORDINATOR_PORT": address.split(":")[1]}
            own = ()
        arguments = *RUN, "--devices", 2, "--out", run, *own, *flags
        pair.append(start(*arguments, cache=run.parent / "cache", **environment))
    return pair


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    first, second = map(finish, start_pair(folder / "pair", slurm=True))
    assert "that is 4 devices in all" in first
    assert "mIoU" in first
    assert "mIoU" not in second
    (folder / "events").write_text(" ".join(re.findall(r"events: (\S+)", first + second)))
    return folder


@pytest.mark.slow
def test_two_processes_train_and_score_as_one_does(folder):
    finish(start(*RUN, "--devices", 4, "--out", folder / "one", cache=folder / "cache"))
    assert len(losses(folder / "pair")) == STEPS
    assert_close(losses(folder / "pair"), losses(folder / "one"))
    scores = ([r for r in records(folder / name) if "iou" in r] for name in ("pair", "one"))
    assert next(scores) == next(scores) != []  # Five scans: the last round has one.
    pair, one = (checkpoints.load_last(folder / name).record["plans"] for name in ("pair", "one"))
    assert pair == one
    assert all(any(generation for generation, *_ in plan["rows"]) for (plan,) in pair.values())

    reads = [np.loadtxt(folder / f"pair.reads{i}", int) for i in "01"]
    assert [len(own) for own in reads] == [2 * STEPS] * 2
    assert np.bincount(np.concatenate(reads)).tolist() == [4 * STEPS // 40] * 40


@pytest.mark.slow
def test_the_hosts_exchange_nothing_between_queued_steps(folder):
    first, second = (folder / "events").read_text().split()
    assert first != second  # One has had a batch that did not fit, and the other has not.
    assert first.replace("V", "Q") == second.replace("V", "Q")
    assert "Q" * (STEPS // 2 - 1) in first  # From one evaluation to the next, with checkpoints.


@pytest.mark.slow
def test_they_resume_after_one_is_killed_and_after_one_is_told_to_stop(folder):
    run = folder / "stopped"
    first, second = start_pair(run)
    wait_for_step(first, run, 7)
    second.kill()
    finish(second, -signal.SIGKILL)
    assert first.wait(timeout=300) != 0
    first.communicate()
    assert 5 <= checkpoints.steps(run)[-1] < STEPS

    done = len(losses(run))
    first, second = start_pair(run, "--resume")
    wait_for_step(first, run, done + 2)
    second.terminate()
    outputs = [finish(process, 128 + signal.SIGTERM) for process in (first, second)]
    assert f"Step {len(losses(run))} is saved" in outputs[0]

    for process in start_pair(run, "--resume"):
        finish(process)
    assert records(run) == records(folder / "pair")


@pytest.mark.slow
def test_a_scan_that_one_cannot_read_stops_both(folder):
    outputs = [finish(process, 1) for process in start_pair(folder / "broken", "--broken", 3)]
    assert all("scan 3: it is unreadable" in out and "Traceback" not in out for out in outputs)


@pytest.mark.parametrize(("batch", "shards"), [(4, 16), (9, 8), (8, 8), (13, 4)])
def test_four_processes_share_a_batch_evenly(batch, shards, monkeypatch):
    shares = []
    for index in range(4):
        monkeypatch.setattr(processes, "rank_and_count", lambda index=index: (index, 4))
        own = loader.Loader(range(batch), batch, shards, [])
        shares.append(own._own(range(batch)))
        assert batch // 4 <= len(shares[-1]) <= own.own_size
    assert [sample for share in shares for sample in share] == list(range(batch))
    with pytest.raises(js.SparseError, match="a batch of 3 leaves one of the 4"):
        loader.require_shares(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1", 2), "--process-id together"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:1", 2, 2), "none is 2"),
        ((None, 0), "at least 1"),
    ],
)
def test_bad_flags_are_refused_before_connecting(arguments, message, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    with pytest.raises(js.SparseError, match=message):
        train.join_processes(
            **dict(zip(("coordinator", "processes", "process_id"), arguments, strict=False))
        )
