"""Small files in the published formats of CIFAR and the Penn Treebank."""

import io
import pickle
import tarfile

import numpy as np
import pytest

from axgraph.datasets import CIFAR10, CIFAR100, PTB

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
TEN = [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]


def pack(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def ten_files(protocol=2, **changed):
    batches = ({b"data": PIXELS + k, b"labels": [k, 9, 0]} for k in range(6))
    files = {name: pickle.dumps(batch, protocol) for name, batch in zip(TEN, batches, strict=True)}
    return {f"cifar-10-batches-py/{name}": data for name, data in (files | changed).items() if data}


@pytest.mark.parametrize(("protocol", "is_packed"), [(2, True), (4, False), (5, True)])
def test_cifar10(tmp_path, protocol, is_packed):
    folder = tmp_path / "data"
    (folder / "cifar-10-batches-py").mkdir(parents=True)
    if is_packed:
        pack(folder / "cifar-10-python.tar.gz", {"../escaped": b"x", **ten_files(protocol)})
    for name, data in {} if is_packed else ten_files(protocol).items():
        (folder / name).write_bytes(data)
    before = set(tmp_path.rglob("*"))
    train, test = CIFAR10(folder).load_data()
    assert train["image"]["axes"] == ("N", "C", "H", "W")
    assert train["image"]["data"].shape == (15, 3, 32, 32)
    assert train["image"]["data"][4, 2, 1, 3] == (PIXELS + 1)[1, 2 * 1024 + 32 + 3]
    assert train["label"]["data"][::3].tolist() == [0, 1, 2, 3, 4]
    assert test["label"]["data"].tolist() == [5, 9, 0]
    assert set(tmp_path.rglob("*")) == before


def test_cifar100_as_python_2_wrote_it(tmp_path):
    """Its strings are 8-bit: U and T are those opcodes."""
    batch = b"".join(
        [
            b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n",
            b"K\x00\x85U\x01b\x87R(K\x01K\x03M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R",
            b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89",
            b"T" + PIXELS.size.to_bytes(4, "little") + PIXELS.tobytes() + b"tb",
            b"U\x0bfine_labels](K\x63K\x00K\x07eU\x0dcoarse_labels](K\x01K\x01K\x01eu.",
        ]
    )
    pack(
        tmp_path / "cifar-100-python.tar.gz",
        {f"cifar-100-python/{x}": batch for x in ("train", "test")},
    )
    for part in CIFAR100(tmp_path).load_data():
        np.testing.assert_array_equal(part["image"]["data"].reshape(3, -1), PIXELS)
        assert part["label"]["data"].tolist() == [99, 0, 7]


def test_a_pickle_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    pack(tmp_path / "cifar-10-python.tar.gz", ten_files(test_batch=pickle.dumps(Marker())))
    with pytest.raises(ValueError, match=r"test_batch.*open, which is not run"):
        CIFAR10(tmp_path).load_data()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("batch", "problem"),
    [
        (None, "has no file data_batch_2"),
        (b"junk", "data_batch_2, is no batch"),
        (pickle.dumps({"data": PIXELS[:, :9], "labels": [0] * 3}), "is no batch"),
        (pickle.dumps({"data": PIXELS, "labels": np.array([0, 1])}), "has 2 labels"),
        (pickle.dumps({"data": PIXELS, "labels": list(np.array([0, 1, 10]))}), "label 10"),
    ],
    ids=range(5),
)
def test_a_bad_batch_is_named(tmp_path, batch, problem):
    path = pack(tmp_path / "cifar-10-python.tar.gz", ten_files(data_batch_2=batch))
    with pytest.raises(ValueError, match=f"cifar-10-python.tar.gz.*{problem}"):
        CIFAR10(tmp_path).load_data()
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(ValueError, match=r"cifar-10-python\.tar\.gz"):
        CIFAR10(tmp_path).load_data()


def treebank(folder, train=" b a <unk> \n a \n", valid=" a b \n", encoding="utf-8", newline="\n"):
    for part, text in {"train": train, "valid": valid, "test": " a \n"}.items():
        (folder / f"ptb.{part}.txt").write_text(text, encoding, newline=newline)
    return folder


def test_words_and_their_targets(tmp_path):
    data = PTB(treebank(tmp_path, valid="a new b"), use_words=True)
    parts = data.load_data()
    assert data.vocab == ["<unk>", "a", "b"] and data.token_to_index["b"] == 2
    np.testing.assert_equal(parts["train"], {"inp_txt": [2, 1, 0, 1], "tgt_txt": [1, 0, 1, 2]})
    assert parts["valid"]["inp_txt"].tolist() == [1, 0, 2]
    assert PTB(tmp_path, True, False).load_data()["train"]["tgt_txt"].tolist() == [2, 1, 0, 1]


def test_characters_whatever_editor_saved_them(tmp_path):
    data = PTB(treebank(tmp_path, encoding="utf-8-sig", newline="\r\n"))
    codes = data.load_data()["valid"]["inp_txt"]
    assert "".join(data.index_to_token[code] for code in codes) == " a b \n"
    assert data.vocab == sorted(set(" b a <unk> \n"))


@pytest.mark.parametrize("options", [{"valid": "z"}, {"valid": ""}, {"encoding": "utf-16"}])
def test_a_bad_text_is_named(tmp_path, options):
    with pytest.raises(ValueError, match=r"ptb\.(valid|train)\.txt"):
        PTB(treebank(tmp_path, **options)).load_data()


def test_a_flipped_bit_never_gives_other_pixels(tmp_path):
    path = pack(tmp_path / "cifar-10-python.tar.gz", ten_files(4))
    data = path.read_bytes()
    for k in [*range(100, len(data) - 500, len(data) // 60), *range(len(data) - 8, len(data))]:
        path.write_bytes(data[:k] + bytes([data[k] ^ 1 << k % 8]) + data[k + 1 :])
        with pytest.raises(ValueError, match=path.name):
            CIFAR10(tmp_path).load_data()
