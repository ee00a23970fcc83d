"""Tests that the gallery pages run, and that they use a public data file only if its checksum matches."""

import hashlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from samples import ROOT, get_data_file

GALLERY_DIRECTORY = ROOT / "examples" / "gallery"


def test_fetch_verifies_checksum_and_skips_page_when_file_is_unavailable(tmp_path, monkeypatch, capsys):
    pooch = pytest.importorskip("pooch")
    spec = importlib.util.spec_from_file_location("public_files", GALLERY_DIRECTORY / "public_files.py")
    public_files = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(public_files)
    checksum = hashlib.sha256(b"right").hexdigest()
    public_files.ORIGINS["sea.nc"] = public_files.Origin("owner/name", "abc", "data/sea.nc", checksum)
    responses = {}

    def download_file(url, output_path, _):
        if url not in responses:
            raise ConnectionError
        Path(output_path).write_bytes(responses[url])

    monkeypatch.setattr(pooch, "HTTPDownloader", lambda **_: download_file)
    monkeypatch.setenv("CHRONOTOPE_DATA", str(tmp_path))
    url = f"{public_files.HOST}/owner/name/abc/data/sea.nc"

    for _ in ("empty cache", "corrupt cached file"):
        with pytest.raises(SystemExit) as exit_info:
            public_files.fetch_file("sea.nc")
        assert exit_info.value.code == 0
        assert re.search(f"skipped.*{url}.*CHRONOTOPE_DATA", capsys.readouterr().out, re.DOTALL)
        (tmp_path / "sea.nc").write_bytes(b"damaged")

    responses[url] = b"wrong"
    with pytest.raises(ValueError, match="SHA256"):
        public_files.fetch_file("sea.nc")

    responses[url] = b"right"
    assert public_files.fetch_file("sea.nc").read_bytes() == b"right"
    responses.clear()
    assert public_files.fetch_file("sea.nc") == tmp_path / "sea.nc"


@pytest.mark.long
@pytest.mark.parametrize("page", sorted(GALLERY_DIRECTORY.glob("plot_*.py")), ids=lambda page: page.stem)
def test_gallery_page_runs_without_warnings(page, tmp_path):
    environment = os.environ | {"MPLBACKEND": "agg", "PYTHONDONTWRITEBYTECODE": "1"}
    for file_name in re.findall(r'(?:fetch|find_prepared)_file\("(.+?)"\)', page.read_text(encoding="utf-8")):
        pytest.importorskip("pooch")
        environment["CHRONOTOPE_DATA"] = str(get_data_file(file_name).parent)
    process = subprocess.run(
        [sys.executable, page], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stderr
    assert "skipped" not in process.stdout
    assert "ChronotopeWarning" not in process.stderr
