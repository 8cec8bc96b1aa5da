import pickle

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.model.filters import filter_rows
from likelier.tables import as_table

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"RT": RNG.uniform(0, 1, 200), "cond": RNG.choice(list("abc"), 200), "ok": RNG.random(200) < 0.8})


@pytest.mark.parametrize("test", ["RT > 0.2", "0.2 < RT <= 0.7 and cond != 'a'", "not ok or cond == 'b'", "ok"])
def test_a_filter_keeps_the_rows_that_pandas_keeps(test):
    kept = filter_rows(as_table(DATA), test.replace("RT", "rt"))
    pd.testing.assert_frame_equal(kept.to_pandas(), DATA.query(test).reset_index(drop=True))
    assert f"removed {200 - len(DATA.query(test))} of 200 rows" in pickle.loads(pickle.dumps(kept)).notes[-1]


@pytest.mark.parametrize("test", ["x != 1", "not x == 1"])
def test_a_row_with_a_blank_is_removed_and_counted(test):
    kept = filter_rows(as_table({"x": [1, None, 3]}), test)
    assert len(kept) == 1 and kept.notes[0].endswith("removed 2 of 3 rows, 1 of them for a blank.")


def test_a_level_that_is_filtered_out_gets_no_parameter():
    fit = lk.fit("RT ~ normal(m[cond], s)", filter_rows(as_table(DATA), 'cond != "a"'))
    assert list(fit.params) == ["m[b]", "m[c]", "s"]


def test_the_count_reaches_the_summary_of_a_fit_in_python():
    fit = lk.fit("y ~ poisson(r)", lk.filter_rows({"y": [1, 3, 99]}, "y < 50"))
    assert fit.params["r"] == pytest.approx(2) and "removed 1 of 3 rows" in fit.summary()


def test_removing_a_word_leaves_a_column_of_numbers():
    kept = filter_rows(as_table({"rt": ["0.5", "timeout", "0.7"]}), 'rt != "timeout"')
    assert kept.column("rt").numbers().tolist() == [0.5, 0.7]


def test_messages_keep_the_row_numbers_of_the_whole_table():
    with pytest.raises(lk.DataError, match="in row 3"):
        lk.fit("y ~ poisson(r)", filter_rows(as_table({"y": [9, 1, 0.5]}), "y < 5"))


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("RT > 5", "None of the 200 rows"),
        ("speed > 1", "speed must be a column"),
        ("cond == a", "a must be a column"),
        ("RT = 1", "write =="),
        ("RT + 1", "tests columns"),
        ("1 > 0", "tests columns"),
        ("__import__('os')", "tests columns"),
    ],
)
def test_a_bad_filter_is_explained(test, message):
    with pytest.raises(lk.LikelierError, match=message):
        filter_rows(as_table(DATA), test)
