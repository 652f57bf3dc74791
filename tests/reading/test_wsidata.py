"""The reader for wsidata, which has an environment of its own."""

from pathlib import Path

from support import WSIDATA_PYTHON, corpus
from support.daemon import run
from support.pixels import picture
from support.vendors import write_scn


def test_it_reads_what_wsidatas_openslide_reader_does(sample, tmp_path):
    write_scn(tmp_path / "a.scn", picture(512, 512))
    real = [case.values[0] for case in corpus("svs/CMU*.svs", "ndpi/*.ndpi") if case.values[0]]
    paths = [sample.path, tmp_path / "a.scn", *real]
    job = Path(__file__).with_name("wsidata_job.py")
    assert run(WSIDATA_PYTHON, job, *paths).split()[-1] == str(len(paths))
