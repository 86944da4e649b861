from gradwatch.api.views.chart_specs import MOST_CHARTS, OTHER, RESULTS, Contents, chart_specs


def titles(*names):
    """The charts' titles, by section."""
    sections = {}
    for spec in chart_specs({"run": Contents({name: {} for name in names}, None)}):
        sections.setdefault(spec.section, []).append(spec.title)
    return sections


def test_numbers_sort_by_value_and_equal_ones_by_their_text():
    names = [*(f"a{'0' * zeros}1" for zeros in range(10, -1, -1)), "a2", "a10"]
    assert titles(*names[::-1]) == {OTHER: names}


def test_a_trainers_timings_are_charted_under_time():
    pace = [
        "summary/total_flos",
        "summary/train_runtime",
        "train/epoch",
        "val/runtime",
        "val/steps_per_second",
    ]
    assert titles(*pace, "train/loss", "val/loss", "summary/train_loss", "time/step") == {
        RESULTS: ["loss"],
        "summary": ["summary/train_loss"],
        "time": ["time/step", *pace],
    }


def test_the_timings_of_many_validation_sets_do_not_make_the_step_time_a_heat_map():
    assert titles("time/step", *(f"val/set{n}_runtime" for n in range(MOST_CHARTS)))["time"][0] == "time/step"


def test_a_scope_may_be_named_like_a_section():
    assert titles(f"{RESULTS}/loss", "train/loss") == {RESULTS: ["train/loss"], OTHER: [f"{RESULTS}/loss"]}


def test_a_loss_among_many_shares_keeps_its_own_chart():
    for shares in (
        [f"iou_{n}" for n in range(MOST_CHARTS)],
        [f"iou/{'abcdefg'[n % 7] * (n // 7 + 1)}" for n in range(MOST_CHARTS)],
    ):
        names = [f"metrics/{name}" for name in (*shares, "loss", "perplexity")]
        assert titles(*names) == {"metrics": ["metrics/loss", "metrics/perplexity", "metrics, every series"]}


def test_a_weight_norm_that_is_pinned_from_its_map_is_not_smoothed():
    names = {f"{section}/fc/weight": {} for section in ("grad_norm", "weight_norm")}
    assert [spec.noisy for spec in chart_specs({"run": Contents(names, None)})] == [True, False]


def test_after_clipping_is_not_written_beside_the_unclipped_norm():
    def note(clipping, *names):
        (spec,) = chart_specs({"run": Contents({f"grad_norm/{name}": {} for name in names}, clipping)})
        return spec.note

    assert note("after", "total") == "after clipping"
    assert note("after", "total", "unclipped") == ""
    assert note("before", "total", "unclipped") == "before clipping"
