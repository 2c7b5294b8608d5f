import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import tellapart
from support.datasets import CLASS_NAMES, write_leaves
from support.runs import SMOKE_CONFIG
from tellapart import TellapartError
from tellapart.data.summary import MAX_CLASSES


def test_one_picture_gets_one_label_in_every_format(model, photos, tmp_path):
    for kind in CLASS_NAMES:
        # A lossy format may fairly tip a photo that the model cannot decide.
        original = max(model.predict(photos / "test" / kind), key=lambda result: result.confidence)
        photo, folder = Image.open(original.path), tmp_path / kind
        folder.mkdir()
        for name in ("a.png", "b.WEBP", "c.tif", "d.bmp", "e.gif", "f.avif"):
            photo.save(folder / name, **{"quality": 95} if name[0] in "bf" else {})
        photo.convert("CMYK").save(folder / "cmyk.jpg", quality=95, progressive=True)
        photo.convert("RGBA").save(folder / "no-suffix", "PNG")
        photo.save(folder / "two.mpo", save_all=True, append_images=[photo.rotate(90)], quality=95)
        results = model.predict(folder)
        assert [result.label for result in results] == [kind] * 9
        lossless = model.predict([folder / n for n in ("a.png", "c.tif", "d.bmp", "no-suffix")])
        assert [result.top for result in lossless] == [original.top] * 4


@pytest.mark.slow
def test_a_class_with_twenty_times_fewer_photos_is_learned(tmp_path):
    write_leaves(tmp_path / "data/train", dict(zip(CLASS_NAMES, (120, 120, 6), strict=True)))
    write_leaves(tmp_path / "data/test", dict.fromkeys(CLASS_NAMES, 20), seed=1)
    model = tellapart.train(
        tmp_path / "data", tmp_path / "run", preset="fast", size=128, epochs=5, folds=0
    )
    assert model.scores.test.classes[CLASS_NAMES[2]].recall >= 0.7


@pytest.mark.slow
def test_the_data_folder_is_only_read_even_with_a_run_inside(photos_copy):
    def state():
        return {p: p.stat().st_mtime_ns for p in (photos_copy / "train").rglob("*")}

    before = state()
    for path in before:
        path.chmod(0o555)
    for name in ("first", "second"):
        assert (
            tellapart.train(photos_copy, photos_copy / "runs" / name, **SMOKE_CONFIG).labels
            == CLASS_NAMES
        )
    assert state() == before


@pytest.mark.slow
def test_an_unguarded_script_under_spawn(photos, tmp_path):
    (tmp_path / "script.py").write_text(
        "import asyncio, multiprocessing, tellapart\n"
        "multiprocessing.set_start_method('spawn')\n"
        "async def cell():  # a notebook runs its cells inside an event loop\n"
        f"    model = tellapart.train({str(photos)!r}, 'run', **{SMOKE_CONFIG!r})\n"
        f"    print(len(model.predict({str(photos / 'test')!r})))\n"
        "asyncio.run(cell())\n"
    )
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert result.stdout.split() == [b"30"], result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
def test_a_photo_past_the_limit_is_refused_without_being_decoded(model, tmp_path):
    side, packer = 16_400, zlib.compressobj(1)
    pixels = b"".join(packer.compress(bytes(side // 8 + 1)) for _ in range(side)) + packer.flush()
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)), (b"IDAT", pixels)]
    (tmp_path / "huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
            for kind, body in [*chunks, (b"IEND", b"")]
        )
    )
    script = (
        "import sys, tellapart\n"
        "print(tellapart.load(sys.argv[1]).predict('huge.png')[0].error)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, model.path], cwd=tmp_path)
    error, kilobytes = printed.decode().splitlines()
    assert error == "more than 250 megapixels"
    assert int(kilobytes) * 1024 < side * side


def test_too_many_classes_are_refused_before_any_photo_is_read(tmp_path):
    rows = ["a.png,0"] + [f"{n}.png,{n}" for n in range(1, MAX_CLASSES + 1)]
    Image.fromarray(np.zeros((4, 4), np.uint8)).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.raises(TellapartError, match="10,001 classes; the limit is 10,000"):
        tellapart.train(tmp_path / "labels.csv", tmp_path / "run")
    assert sorted(os.listdir(tmp_path)) == ["a.png", "labels.csv"]
