from gradwatch.trackers.recording.steps.timing import StepTimer


def test_one_pause_between_a_batch_and_its_step_does_not_shift_the_samples():
    seen = {}
    timer = StepTimer(lambda values, step, time: seen.update({step: values["time/samples_seen"]}))
    timer.loaded(0.1, 10, 0.1)
    timer.begin(0, 0.5)
    now = 1.0
    for step in range(1, 10):
        timer.loaded(0.1, 10, now := now + 1)
        timer.assigned(step - 1, step, now := now + (5 if step == 6 else 0.001))
    timer.flush(9, now + 1)
    assert seen == {step: 10 * (step + 1) for step in range(10)}
