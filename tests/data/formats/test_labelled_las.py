import datetime
import io
import struct
import uuid

import numpy as np
import pytest

from jaxsparse.data.formats import check_labels, laz_copy, read, write_labelled
from jaxsparse.errors import SparseError
from tests.data.formats.peers import assert_only_classes_differ

laspy, lazrs = pytest.importorskip("laspy"), pytest.importorskip("lazrs")

WAVES = b"the waveforms"


def survey(rng, point_format, points=40, extra=("height_above", "3i2")):
    """Random bits in every field, flags included, and a header that laspy would not write."""
    header = laspy.LasHeader(point_format=point_format)
    header.add_extra_dim(laspy.ExtraBytesParams(*extra))
    header.scales, header.offsets = [0.001, 0.25, 0.3], [770000.5, 6277000, -3]
    header.uuid, header.creation_date = uuid.UUID(int=77), datetime.date(2011, 2, 3)
    header.system_identifier, header.generating_software = "a scanner", "its software"
    header.vlrs.append(laspy.VLR("surveyor", 7, "notes", b"\0\xff kept"))
    records = np.frombuffer(
        bytearray(rng.bytes(points * header.point_format.size)), header.point_format.dtype()
    )
    data = laspy.LasData(header, laspy.PackedPointRecord(records, header.point_format))
    if point_format >= 9:
        data.scanner_channel[:] = 2
    if point_format >= 6:
        data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("surveyor", 8, "more", WAVES)])
    return data


def stored(data, suffix):
    data.write(stream := io.BytesIO(), do_compress=suffix == ".laz")
    return bytearray(stream.getvalue())


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_only_the_classes_change(rng, write, relabel, point_format, suffix):
    source = write(f"a{suffix}", stored(survey(rng, point_format), suffix))
    target = relabel(source)
    assert_only_classes_differ(source, target, read(target).labels)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_file_may_have_no_points(rng, write, relabel, suffix):
    source = write(f"a{suffix}", stored(survey(rng, 6, points=0), suffix))
    assert relabel(source).read_bytes() == source.read_bytes()


def test_no_label_is_never_classified_and_keeps_the_flags(rng, write, tmp_path):
    source = write("a.las", stored(survey(rng, 1), ".las"))
    write_labelled(source, tmp_path / "b.las", np.full(40, -1))
    assert_only_classes_differ(source, tmp_path / "b.las", np.zeros(40, np.uint8))


@pytest.mark.parametrize("point_format", [4, 9], ids=["LAS 1.3", "LAS 1.4"])
def test_the_header_still_points_at_the_waveforms(rng, write, relabel, point_format):
    content = stored(survey(rng, point_format), ".laz")
    if point_format == 4:
        content += bytes(60) + WAVES
    struct.pack_into("<Q", content, 227, len(content) - 60 - len(WAVES))
    copy = relabel(write("a.laz", content), [1] * 40).read_bytes()
    assert len(copy) != len(content)
    assert copy[struct.unpack_from("<Q", copy, 227)[0] + 60 :] == WAVES


def test_waveform_fields_that_the_compressor_changed_are_refused(rng, write, tmp_path, monkeypatch):
    def garbling(source, target, header, blocks):
        (block,) = blocks
        block["wavepacket_size"][-1] ^= 1
        copy(source, target, header, iter([block]))

    source, copy = write("a.laz", stored(survey(rng, 9), ".laz")), laz_copy.copy
    monkeypatch.setattr(laz_copy, "copy", garbling)
    with pytest.raises(SparseError, match=r"a\.laz: .*waveform fields.*convert the file to LAS"):
        write_labelled(source, tmp_path / "b.laz", np.ones(40, int))


def test_an_extra_field_that_gives_the_labels_takes_them(rng, write, relabel):
    data = survey(rng, 3, extra=("Label", "u2"))
    source = write("a.las", stored(data, ".las"))
    copy = laspy.read(relabel(source, [300] * 40))
    np.testing.assert_array_equal(copy.classification, data.classification)
    with pytest.raises(SparseError, match=r"extra field Label \(uint16\) .* not 65,536"):
        check_labels(source, [65536])
    scaled = survey(rng, 3, extra=("label", "u2", "", np.zeros(1), np.full(1, 2.0)))
    with pytest.raises(SparseError, match="label is scaled"):
        check_labels(write("b.las", stored(scaled, ".las")), [1])


def copc(rng, counts):
    """A root node, an empty child, and a child that is listed on a second page."""
    data = survey(rng, 6, sum(counts))
    data.evlrs.clear()
    data.vlrs.insert(0, laspy.VLR("copc", 1, "", struct.pack("<5d120x", 0, 0, 0, 1e10, 1)))
    content = stored(data, ".laz")
    (start,) = struct.unpack_from("<I", content, 96)
    vlr = lazrs.LazVlr.new_for_compression(6, 6, True)
    file = io.BytesIO(content[: start - len(vlr.record_data())] + vlr.record_data())
    file.seek(start)
    compressor = lazrs.LasZipCompressor(file, vlr)
    compressor.compress_chunks([p.tobytes() for p in np.split(data.points.array, counts[:1])])
    compressor.done()
    file.seek(start)
    (_, first), (_, second), *_ = lazrs.read_chunk_table(file, vlr)
    end = file.seek(0, 2)
    entries = [
        (0, 0, 0, 0, start + 8, first, counts[0]),
        (1, 0, 0, 0, 0, 0, 0),
        (1, 1, 0, 0, end + 60 + 96, 32, -1),
        (1, 1, 0, 0, start + 8 + first, second, counts[1]),
    ]
    file.write(struct.pack("<2x16sHQ32x", b"copc", 1000, 128))
    file.writelines(struct.pack("<4iQii", *entry) for entry in entries)
    content = bytearray(file.getvalue())
    struct.pack_into("<QI", content, 235, end, 1)
    struct.pack_into("<QQ", content, 375 + 54 + 40, end + 60, 96)
    return content


@pytest.mark.usefixtures("any_blocks")
def test_a_copc_file_can_still_be_queried(rng, write, relabel):
    source, labels = write("a.copc.laz", copc(rng, [16, 24])), np.arange(40) // 16 + 1
    target = relabel(source, labels)
    assert target.stat().st_size != source.stat().st_size
    assert_only_classes_differ(source, target, labels)
    for level, rows in enumerate([slice(16), slice(16, 40)]):
        with laspy.CopcReader.open(target) as reader:
            points = reader.query(level=level)
        np.testing.assert_array_equal(points.X, laspy.read(source).X[rows])
        np.testing.assert_array_equal(points.classification, labels[rows])


@pytest.mark.parametrize("entry", [(5, 24), (96, -1)], ids=["no such chunk", "a loop"])
def test_a_damaged_copc_index_is_refused(rng, write, tmp_path, entry):
    content = copc(rng, [16, 24])
    struct.pack_into("<Qii", content, len(content) - 16, len(content) - 128, *entry)
    with pytest.raises(SparseError, match=r"a\.laz: its COPC index is damaged"):
        write_labelled(write("a.laz", content), tmp_path / "b.laz", np.ones(40, int))
