import re

import numpy as np
import pytest

from jaxsparse.formats import read
from tests.formats import samples
from tests.formats.samples import NAMES, ROWS, lines, text

CSV = text()
SPELLINGS = {
    "semicolons": text(";"),
    "bars": text(" | "),
    "comma and space": text(", "),
    "aligned by spaces": text("    "),
    "aligned by tabs": text("\t\t"),
    "decimal commas": text(";").replace(".", ","),
    "decimal commas and spaces": text(" ").replace(".", ","),
    "decimal commas in quotes": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CSV),
    "all in quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CSV),
    "upper case": CSV.upper(),
    "reversed columns": lines((row[::-1] for row in [NAMES, *ROWS]), ","),
    "title": "Survey 12 of 2024, north side\nsep=,\n\n" + CSV,
    "byte-order mark": "\ufeff" + CSV,
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "empty rows": CSV.replace("\n", "\n\n,,,,,,,\n  \n"),
    "no last line break": CSV.rstrip(),
    "trailing separators": CSV.replace("\n", ",\n"),
    "CloudCompare": "//" + CSV.replace("\n", "\n6\n", 1),
    "CloudCompare's colours as floats": "//" + text(";").replace("red;green;blue", "Rf;Gf;Bf"),
    "savetxt": lines([["#", *NAMES]]) + lines(ROWS, ","),
    "comments": CSV.replace("\n", "\n# 1, 2, 3\n"),
    "units in the header": text(" ").replace("x y z", "X (m) Y [m] Z(m)"),
    "a row of units": CSV.replace("\n", "\nm,m,m,,,,,\n", 1),
    "a column of words": lines([["note", *NAMES], *(['"oak, old"', *r] for r in ROWS)], ","),
    "typeset minus": CSV.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.usefixtures("any_blocks")
def test_other_spellings_give_the_same_cloud(write, spelling):
    cloud = read(write("a.csv", SPELLINGS[spelling]))
    samples.assert_is_the_sample(cloud)
    assert len(cloud.feature_names) == 4


@pytest.mark.parametrize("title", ["", "Scan of room\n", "2024 survey\n", "# 1 2 3\n"])
@pytest.mark.parametrize("separator", [" ", ",", ";", "\t", "\t\t", ", "])
def test_without_a_header_the_first_columns_are_xyz(write, separator, title):
    cloud = read(write("a.xyz", title + lines(ROWS, separator)))
    np.testing.assert_array_equal(np.hstack([cloud.xyz, cloud.features]), ROWS)
    assert cloud.feature_names is None
    assert cloud.labels is None


@pytest.mark.usefixtures("any_blocks")
def test_pts_names_its_columns_and_may_hold_several_scans(write):
    cloud = read(write("a.pts", "1\n1 2 3 -900 5 6 7\n0\n2\n2 2 3 4 5 6 7\n3 2 3 4 5 6 7\n"))
    assert cloud.xyz[:, 0].tolist() == [1, 2, 3]
    assert cloud.feature_names == ("intensity", "red", "green", "blue")
    assert cloud.features[0].tolist() == [-900, 5, 6, 7]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_rows_with_gaps_are_kept(write, separator):
    content = "x,y,z,i\n1,,3,4\n#N/A,2,3,\nnan,-inf,1e3,NA\n".replace(",", separator)
    cloud, nan = read(write("a.csv", content)), np.nan
    np.testing.assert_array_equal(cloud.xyz, [[1, nan, 3], [nan, 2, 3], [nan, -np.inf, 1000]])
    np.testing.assert_array_equal(cloud.features, [[4], [nan], [nan]])


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(("first", "features"), [("1,2,3,,5", [-1, 5]), ("1,2,3,4,", [4, -1])])
def test_the_first_row_may_have_a_gap_too(write, separator, first, features):
    cloud = read(write("a.txt", f"{first}\n1,2,3,4,5\n".replace(",", separator)))
    assert np.nan_to_num(cloud.features, nan=-1).tolist() == [features, [4, 5]]


@pytest.mark.parametrize("content", ["x,y,z\n", "0\n"])
def test_a_file_may_have_no_points(write, content):
    assert read(write("a.txt", content)).xyz.shape == (0, 3)


@pytest.mark.usefixtures("any_blocks")
def test_a_later_row_may_show_that_commas_mark_decimals(write):
    cloud = read(write("a.csv", "x;y;z\n1,234;2;3\n1,5;2;3\n"))
    assert cloud.xyz[:, 0].tolist() == [1.234, 1.5]


def test_a_long_file_keeps_its_order_and_its_line_numbers(write, refused):
    rows = [f"{n} 0 1\n" for n in range(120_000)]
    np.testing.assert_array_equal(read(write("a.xyz", "".join(rows))).xyz[:, 0], range(120_000))
    rows[115_000] = "\n1 0 l\n"
    refused("a.xyz", "".join(rows), "line 115002: 'l' is not a number")


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y,z\n\n1,2,3\n4,5\n", "line 4: expected 3 values, and found 2"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 2: expected 3 values, and found 6"),
        ("x,y,z\na,b,c\n1,2,3\n", "line 2: 'a' is not a number"),
        ("x,y,z,i\n1,2,3,high\n1,2,3,4\n", "line 2: 'high' is not a number"),
        ("x,y,z,class\n1,2,3,tree\n", "line 2: 'tree' is not a number"),
        ('x,y,z,note\n1,2,3,"a\n4,5,6,b\n', "line 2: a quote opens"),
        ("1.0 2.O 3.0\n4 5 6\n", "line 1: '2.O' is not a number"),
        ("1.0 2.O 3.O\n4 5 6\n", "line 1: '2.O' is not a number"),
        ("1 2\n3 4\n", "line 1: .* must start with x, y and z"),
        (",0,1,2\n0,5,6,7\n", "line 1: .* must start with x, y and z"),
        ("a,b,c,d\n1,2,3,4\n", "line 1: a header must name"),
        ("lat lon alt\n1 2 3\n", "line 1: a header must name"),
        ("x,y,z,X\n1,2,3,4\n", "one field must be named x, and 2 are"),
        ("x;y;z\n1.5;2;3\n1,234.5;2;3\n", "line 3: a number has a comma, and line 2"),
        ("x;y;z\n1;2;3\n1,234;2;3\n", "line 3: .*decimals or thousands"),
        ("665 187.5\t5 648 349.9\t241.7\n", "line 1: '665 187.5' is not a number"),
        ("x y z label,note\n1 2 3 4,oak\n", "line 1: the header mixes separators"),
        ("3\n1 2 3\n4 5 6\n", "line 1: the file is cut short"),
        ("3\n", "line 1: the file is cut short"),
        ("1\n1 2 3\n4 5 6\n", "line 3: there are more points"),
        ("\t2\t3\t4\n1\t2\t3\t4\n", "line 1: a value is missing"),
        ("1\t\t3\t4\n1\t2\t3\t4\n", "line 1: a value is missing"),
        ("1 2 3\n1 2 3 4\n1 2 3 4\n", "line 1: expected 4 values, and found 3"),
        ("1 2 3 4\n1 2 3\n1 2 3\n", "line 1: expected 3 values, and found 4"),
        ("x,y,z\n1,2,3\n4,5" + "\0" * 9, "line 3 runs into zero bytes"),
        ("ncols 3\nnrows 2\ncellsize 1\n1 2 3\n4 5 6\n", "line 1: this is an Esri raster"),
        ("only words\n", "no row of x, y and z"),
        (CSV.encode("utf-16"), "line 1 is not UTF-8"),
    ],
)
def test_mistakes_are_named_with_their_line(refused, content, cause):
    refused("a.txt", content, cause)


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
def test_the_first_points_may_be_missing_where_there_is_no_header(tmp_path, separator):
    text = "NA NA NA 7\n#_a_note\nnull NA NA 8\n1 2 3 9\n".replace(" ", separator)
    (path := tmp_path / "a.txt").write_text(text)
    cloud = read(path)
    np.testing.assert_array_equal(cloud.xyz, [[np.nan] * 3, [np.nan] * 3, [1, 2, 3]])
    assert cloud.features.ravel().tolist() == [7, 8, 9]


def test_a_first_point_among_many_words_is_no_title(tmp_path):
    (path := tmp_path / "a.txt").write_text("P1 1 2 3 oak old\nP2 4 5 6 7 8\n")
    cloud = read(path, columns=("_", "x", "y", "z", "_", "_"))
    assert cloud.xyz.tolist() == [[1, 2, 3], [4, 5, 6]]
