"""A stored prefix serves only a model that would compute the same bits."""

import json
import os
import shutil

from support.adapters import Lora
from support.restarts import TEXT, after_restart
from support.tiny_runs import write_tiny

import vyrec
from vyrec.driver.loading import disk_cache
from vyrec.driver.loading.disk_cache import key_of


def key(source, **options):
    with vyrec.load(source, **options) as model:
        return key_of(model)


def test_what_keeps_the_bits_keeps_the_key(tiny, tmp_path):
    (tmp_path / "link").symlink_to(tiny)
    assert key(tiny) == key(tiny, threads=1, context=200, speculate="off") == key(tmp_path / "link")


def test_other_code_has_another_key(tiny, monkeypatch):
    keys = [key(tiny), key(tiny, precision="exact"), key(tiny, kv_cache="q8_0"), key(tiny, weights="q8_0")]
    with vyrec.load(tiny) as model:
        model.code += b"\0"  # As after tuning, which may leave the manifest as it is.
        keys.append(key_of(model))
    monkeypatch.setattr(disk_cache, "compiler_digest", lambda: "newer")
    assert len({*keys, key(tiny)}) == 6


def test_weights_that_were_edited_in_place_get_no_old_prefix(tiny, tmp_path):
    def restored():
        with vyrec.load(source) as model:
            return after_restart(model, tmp_path / "cache", TEXT[:100]).restored_tokens

    source = shutil.copytree(tiny, tmp_path / "model")
    assert [restored(), restored()] == [0, 99]
    before = (weights := source / "model.safetensors").stat()
    with weights.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [restored(), restored()] == [0, 99]


def test_the_file_and_the_scale_of_an_adapter_count(tmp_path):
    source = write_tiny(tmp_path / "model")
    lora = Lora(json.loads((source / "config.json").read_text())).adapt("k_proj")
    keys = [key(source, lora=lora.write(folder := tmp_path / "lora")), key(source, lora=folder)]
    (folder / "adapter_config.json").write_text(json.dumps(lora.entries | {"lora_alpha": 6}))
    keys.append(key(source, lora=folder))
    lora.tensors = {name: -values for name, values in lora.tensors.items()}
    keys.append(key(source, lora=lora.write(folder)))
    assert keys[0] == keys[1] and len(set(keys)) == 3
