import random
from dataclasses import replace

import pytest

from xinference_tts_plugin.engine import scheduler
from xinference_tts_plugin.engine.scheduler import JobStatus, Limits

LIMITS = Limits(rows=4, slots=6, prefill=32, frame_seconds=0.08)


def stream(slack, **more):
    return JobStatus(**{"awaited": True, "slack": slack, "idle": 0.0, "admitted": True, **more})


def background(**more):
    return stream(None, **{"awaited": False, **more})


def test_order_is_running_dry_then_unheard_then_nearest_deadline_then_background():
    statuses = [background(), stream(9.0), stream(2.0), stream(None), stream(0.1)]
    assert scheduler.ranked(statuses) == [4, 3, 2, 1, 0]
    assert scheduler.choose_step(statuses, LIMITS).rows == [4, 3, 2, 1]


def test_background_work_fills_spare_rows_but_gives_way_to_a_pressed_stream():
    assert scheduler.choose_step([stream(5.0), *[background()] * 5], LIMITS).rows == [0, 1, 2, 3]
    assert scheduler.choose_step([stream(0.1), *[background()] * 5], LIMITS).rows == [0, 1]
    assert scheduler.choose_step([stream(None), *[background()] * 5], LIMITS).rows == [0]
    assert scheduler.choose_step([stream(None), *[background()] * 5], replace(LIMITS, wide_device=True)).rows == [
        0,
        1,
    ]


def test_a_starved_file_goes_before_a_stream_only_in_its_turn():
    statuses = [background(idle=30.0), stream(None), stream(0.1)]
    assert scheduler.ranked(statuses) == [2, 1, 0]
    assert scheduler.ranked(scheduler.with_background_turn(statuses)) == [0, 2, 1]


@pytest.mark.parametrize(("slack", "turns"), [(0.1, [3, 7, 11]), (None, [5, 11])], ids=["playing", "unheard"])
def test_background_work_gets_a_turn_after_each_stretch_of_streams(slack, turns):
    share, statuses = scheduler.BackgroundShare(), [background(idle=30.0), stream(slack)]
    assert not any(share.is_due(statuses[:1], now) for now in range(-99, 0))  # waiting among files earns no turn
    assert [now for now in range(12) if share.is_due(statuses, now)] == turns


def test_a_turn_is_kept_until_background_work_has_a_slot():
    share, statuses = scheduler.BackgroundShare(), [background(idle=30.0, admitted=False), stream(0.1)]
    assert [now for now in range(6) if share.is_due(statuses, now)] == [3, 4, 5]
    statuses[0] = background(idle=30.0)
    assert [share.is_due(statuses, now) for now in (6, 6.05, 6.2)] == [True, True, False]


def test_background_work_leaves_slots_for_streams():
    waiting = [background(admitted=False)] * 9
    assert len(scheduler.choose_admissions(waiting, 6, LIMITS)) == 4
    assert scheduler.choose_admissions([*waiting, stream(None, admitted=False)], 2, LIMITS) == [9]


def test_a_long_prompt_is_split_while_somebody_listens():
    plan = scheduler.choose_step([stream(1.0), stream(None, prompt=200)], LIMITS)
    assert (plan.prefill, plan.rows) == ({1: 32}, [0])
    plan = scheduler.choose_step([stream(None, prompt=200)], LIMITS)
    assert (plan.prefill, plan.rows) == ({0: 200}, [0])


def test_chunks_start_at_one_frame_and_grow_with_slack():
    slacks = None, 0.1, 0.3, 0.6, 1.2, 60
    assert [scheduler.chunk_frames(stream(slack), LIMITS, pace=0.07) for slack in slacks] == [1, 1, 2, 4, 8, 16]
    assert [scheduler.chunk_frames(stream(slack), LIMITS, pace=0.005) for slack in slacks] == [1, 8, 16, 16, 16, 16]
    assert scheduler.chunk_frames(stream(None), replace(LIMITS, look_ahead=20), pace=0.07) == 21


def test_a_machine_that_cannot_keep_up_uses_longer_chunks_after_the_first():
    statuses = stream(None), stream(0.0, decoded=1, underran=True)
    assert [scheduler.chunk_frames(status, LIMITS, pace=0.2) for status in statuses] == [1, 4]


def test_a_few_slow_steps_do_not_make_a_stream_wait_for_a_chunk_that_its_slack_cannot_bridge():
    assert scheduler.chunk_frames(stream(0.1, decoded=30), LIMITS, pace=0.085) == 1


def test_first_audio_waits_for_a_second_frame_only_where_a_late_step_and_codec_would_leave_a_gap():
    limits = replace(LIMITS, concurrent_codec=True)
    assert scheduler.plan_start(limits, 0.05, 0.03, 1, tight=False).prebuffer <= limits.frame_seconds
    assert scheduler.plan_start(limits, 0.062, 0.045, 1, tight=False).prebuffer > limits.frame_seconds


def test_an_ended_job_is_decoded_even_with_nothing_left():
    statuses = [stream(9.0, undecoded=3), stream(9.0, undecoded=3, generating=False), stream(9.0, generating=False)]
    assert scheduler.choose_chunks(statuses, LIMITS, pace=0.07) == {1: 3, 2: 0}


@pytest.mark.parametrize("seed", range(40))
def test_nobody_starves_while_hungry_streams_keep_arriving(seed):
    """A machine of any size that is too slow for its listeners, so that there is always a stream about to run dry."""
    rng = random.Random(seed)
    rows, pace, crowd = rng.randint(1, 8), rng.choice([0.02, 0.1, 0.5, 3.0]), rng.randint(1, 20)
    look_ahead, concurrent_codec = rng.choice([0, 3, 20]), rng.random() < 0.5
    limits = Limits(rows, rows + max(1, rows // 2), rng.choice([8, 32, 512]), 0.08, look_ahead, concurrent_codec)
    limits = replace(limits, wide_device=concurrent_codec and seed % 2 == 0)

    def job(awaited):
        return [JobStatus(awaited, None, 0.0, prompt=rng.randrange(200)), rng.randrange(1, 30)]

    jobs = [job(rng.random() < 0.5) for _ in range(12)]
    first, share = list(jobs), scheduler.BackgroundShare()

    def statuses(turn):
        plain = [status for status, _ in jobs]
        return scheduler.with_background_turn(plain) if turn else plain

    for step in range(20_000):
        while sum(status.awaited for status, _ in jobs) < crowd:
            jobs.append(job(awaited=True))
        turn = share.is_due(statuses(turn=False), step * pace)
        free = limits.slots - sum(status.admitted and status.generating for status, _ in jobs)
        admissions = scheduler.choose_admissions(statuses(turn), free, limits)
        assert len(admissions) <= free
        for index in admissions:
            jobs[index][0] = replace(jobs[index][0], admitted=True)
        plan = scheduler.choose_step(statuses(turn), limits)
        assert len(plan.rows) <= limits.rows
        for index, (status, left) in enumerate(jobs):
            status = replace(status, idle=status.idle + pace, prompt=status.prompt - plan.prefill.get(index, 0))
            if index in plan.rows:
                assert (status.admitted, status.generating, status.prompt) == (True, True, 0)
                left -= 1
                slack = rng.choice([0.0, 0.0, 0.3, 5.0])
                status = replace(status, idle=0.0, slack=slack, generating=left > 0, undecoded=status.undecoded + 1)
            jobs[index][:] = status, left
        for index, count in scheduler.choose_chunks(statuses(turn), limits, pace).items():
            status = jobs[index][0]
            assert count <= status.undecoded
            jobs[index][0] = replace(status, decoded=status.decoded + count, undecoded=status.undecoded - count)
        jobs = [entry for entry in jobs if entry[0].generating or entry[0].undecoded]
        if not any(status.generating or status.undecoded for status, _ in first):
            return
    pytest.fail(f"still waiting: {[status for status, _ in first if status.generating or status.undecoded]}")
