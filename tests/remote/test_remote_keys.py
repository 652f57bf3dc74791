"""The daemon uses each job's own credentials, and keeps them secret. S3 checks the signatures."""

import json
import pickle
import sys
import time
import warnings
from pathlib import Path

import pytest
from support.daemon import Daemon, command, output_of, python
from support.dicom import write_dicom
from support.pixels import picture, same, whole
from support.s3 import KEY, PRIVATE, PUBLIC, S3, SECRET
from support.web import Web

import tilecache
from tilecache import openslide
from tilecache.torch import PatchDataset

pytestmark = pytest.mark.xdist_group("s3")

URL = f"s3://{PRIVATE}/a.svs"
KEYS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


@pytest.fixture(scope="module")
def server(sample, tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as started:
        started.wait()
        for bucket in (PRIVATE, PUBLIC):
            started.put(sample.path, "a.svs", bucket)
        yield started


@pytest.fixture
def setenv(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def s3(server, setenv):
    setenv(AWS_ENDPOINT_URL=server.url)
    return server


def test_keys_in_the_environment(s3, sample, cache, setenv):
    setenv(**KEYS)
    same(whole(cache.open(URL)), sample.pixels)
    same(whole(cache.open(s3.put(sample.path, "ä b/c+d=e&f%20#.svs"))), sample.pixels)
    for missing in (f"s3://{PRIVATE}/none.svs", "s3://nobucket/a.svs"):
        with pytest.raises(tilecache.NotFoundError, match="404"):
            cache.open(missing)


def test_listing(s3, cohort, setenv, tmp_path):
    setenv(**KEYS)
    url = s3.put(cohort, "cohort")
    expected = [path.replace(str(cohort), url) for path in tilecache.find_slides(cohort)]
    assert tilecache.find_slides(url) == expected
    assert tilecache.find_slides(f"{url}/normal/*.svs") == expected[:2]
    write_dicom(tmp_path / "a.dcm", picture(900, 700))
    series = s3.put(tmp_path, "idc/0a1b")
    assert tilecache.find_slides(f"s3://{PRIVATE}/idc") == [series]
    for name in (series, f"{series}/", f"{series}/a-4.dcm"):
        for level in (0, 1):
            same(whole(tilecache.open(name), level), whole(tilecache.open(tmp_path), level))


def test_a_listing_of_several_pages(s3, setenv):
    setenv(**KEYS)
    for number in range(1010):
        s3.client.put_object(Bucket=PRIVATE, Key=f"many/{number}.svs", Body=b"")
    assert len(tilecache.find_slides(f"s3://{PRIVATE}/many")) == 1010


def test_profiles(server, sample, setenv, tmp_path):
    issued = json.dumps({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET})
    (tmp_path / "issue.py").write_text(f"print({issued!r})")
    (tmp_path / "credentials").write_text(
        f"[lab]\r\naws_access_key_id = {KEY}\r\naws_secret_access_key = {SECRET}\r\n"
    )
    (tmp_path / "config").write_text(
        f"[profile lab]\nregion = eu-west-1\nendpoint_url = {server.url}\n"
        f"[profile tool]\nendpoint_url = {server.url}\n"
        f"credential_process = {sys.executable} {tmp_path}/issue.py\n"
    )
    setenv(
        AWS_CONFIG_FILE=tmp_path / "config", AWS_SHARED_CREDENTIALS_FILE=tmp_path / "credentials"
    )
    for profile in ("lab", "tool"):
        setenv(AWS_PROFILE=profile)
        same(whole(tilecache.open(URL)), sample.pixels)
    setenv(AWS_PROFILE="other", AWS_ENDPOINT_URL=server.url)
    with pytest.raises(tilecache.TileCacheError, match="other"):
        tilecache.open(URL)


def test_an_instance_s_role(s3, sample, setenv, monkeypatch, tmp_path):
    role = {"Code": "Success", "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Token": ""}
    role["Expiration"] = "2999-01-01T00:00:00Z"
    with Web(tmp_path) as instance:
        instance.behaviour = lambda one: one.reply(
            200, json.dumps(role).encode() if one.path.endswith("/role") else b"role"
        )
        setenv(AWS_EC2_METADATA_SERVICE_ENDPOINT=instance.url)
        monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
        same(whole(tilecache.open(URL)), sample.pixels)
        assert len(instance.requests) == 3


def test_tokens_of_google_and_azure(web, sample, setenv):
    token = {"access_token": "t0ken", "expires_in": 3600, "expires_on": "99999999999"}

    def check(request):
        if request.headers.get("Authorization") == "Bearer t0ken" or "sig=s1g" in request.path:
            request.path = request.path.removeprefix("/b")
            return request.serve()
        request.reply(
            200, json.dumps(token).encode()
        ) if "token" in request.path else request.reply(403)

    web.behaviour = check
    setenv(GOOGLE_BASE_URL=web.url, GCE_METADATA_HOST=web.url.removeprefix("http://"))
    setenv(AZURE_STORAGE_ENDPOINT=web.url, AZURE_STORAGE_ACCOUNT_NAME="account")
    setenv(AZURE_MSI_ENDPOINT=f"{web.url}/token")
    for url in ("gs://b/a.svs", "az://b/a.svs"):
        same(whole(tilecache.open(url)), sample.pixels)
    setenv(AZURE_MSI_ENDPOINT=f"{web.url}/none", AZURE_STORAGE_SAS_TOKEN="?sv=1&sig=s1g")
    same(whole(tilecache.open("az://b/a.svs")), sample.pixels)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_without_keys_the_error_comes_quickly_and_says_what_to_do(scheme, web, setenv, monkeypatch):
    web.behaviour = lambda request: request.stall()
    setenv(AWS_EC2_METADATA_SERVICE_ENDPOINT=web.url, AZURE_MSI_ENDPOINT=web.url)
    setenv(GCE_METADATA_HOST=web.url.removeprefix("http://"), AZURE_STORAGE_ACCOUNT_NAME="account")
    setenv(AWS_ENDPOINT_URL=web.url, GOOGLE_BASE_URL=web.url, AZURE_STORAGE_ENDPOINT=web.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    began = time.monotonic()
    with pytest.raises(tilecache.TileCacheError, match="no credentials.*TILECACHE_ANONYMOUS=1"):
        tilecache.open(f"{scheme}://b/a.svs")
    assert time.monotonic() - began < 10


def test_anonymous_access(s3, sample, setenv):
    setenv(TILECACHE_ANONYMOUS=1)
    [url] = tilecache.find_slides(f"s3://{PUBLIC}/*.svs")
    same(whole(tilecache.open(url)), sample.pixels)
    with pytest.raises(tilecache.TileCacheError, match="403.*AWS_ACCESS_KEY_ID"):
        tilecache.open(URL)


READ = """
import pickle, sys, tilecache
name = sys.argv[1]
try:
    slide = pickle.load(open(name, "rb")) if name[0] == "/" else tilecache.open(name)
    print(slide.read_region((0, 0), 0, (9, 9)).sum())
except tilecache.TileCacheError as error:
    print(error)
"""


def test_each_job_reads_with_its_own_keys(s3, sample, free_socket, setenv, tmp_path):
    setenv(TILECACHE_SOCKET=free_socket, TILECACHE_DISK=tmp_path / "disk")
    right = f"{sample.pixels[:9, :9].sum()}\n"
    assert output_of(python(READ, URL, **KEYS)) == right
    assert SECRET not in Path(f"/proc/{tilecache.stats()['pid']}/environ").read_text()
    assert "no credentials" in output_of(python(READ, URL))
    wrong = KEYS | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "403" in output_of(python(READ, URL, **wrong))

    setenv(**KEYS)
    saved = pickle.dumps(tilecache.open(URL))
    assert KEY.encode() not in saved and SECRET.encode() not in saved
    (tmp_path / "saved").write_bytes(saved)
    assert output_of(python(READ, tmp_path / "saved")) == right
    assert "403" in output_of(python(READ, tmp_path / "saved", **wrong))


def test_a_signed_url(s3, sample):
    url = s3.client.generate_presigned_url("get_object", {"Bucket": PRIVATE, "Key": "a.svs"})
    same(whole(tilecache.open(url)), sample.pixels)
    with pytest.raises(tilecache.TileCacheError, match="403.*expired"):
        tilecache.open(url.replace("Signature=", "Signature=0"))


@pytest.mark.parametrize("is_closed", [False, True])
def test_new_keys_are_taken_once_the_old_ones_fail(is_closed, web, sample, setenv):
    valid = ["old"]
    web.behaviour = lambda one: (
        one.serve() if f"={valid[0]}/" in one.headers["Authorization"] else one.reply(403)
    )
    (web.folder / "b").symlink_to(".")
    setenv(AWS_ENDPOINT_URL=web.url, AWS_ACCESS_KEY_ID="old", AWS_SECRET_ACCESS_KEY="x")
    with Daemon(TILECACHE_FILE_MEMORY="1") as daemon:
        slide = daemon.connect().open("s3://b/a.svs")
        if is_closed:
            slide.cache.open("s3://b/b/a.svs")
        valid[0] = "new"
        with pytest.raises(tilecache.TileCacheError, match="403"):
            whole(slide)
        setenv(AWS_ACCESS_KEY_ID="new")
        same(whole(slide), sample.pixels)


def test_secrets_are_never_shown_or_kept(web, setenv, capfd, tmp_path_factory):
    disk = tmp_path_factory.mktemp("disk")
    (web.folder / "b").symlink_to(".")
    (web.folder / "bad.svs").write_bytes(b"II*\0" + b"\xff" * 99)
    keys = dict.fromkeys([*KEYS, "AWS_SESSION_TOKEN"], "HUSH")
    setenv(TILECACHE_DISK=disk, AWS_ENDPOINT_URL=web.url, **keys)
    good, bad, missing = (f"{web.url}/{name}.svs?sig=HUSH&HUSH" for name in ("a", "bad", "none"))
    shown = []

    def show(work):
        try:
            shown.append(repr(work()))
        except (tilecache.TileCacheError, OSError) as error:
            shown.append(f"{error} {error!r}")

    with Daemon() as daemon, warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        setenv(TILECACHE_SOCKET=daemon.socket)
        slide = tilecache.open(good)
        dataset = PatchDataset.from_grid([good, bad, missing], 224, skip_bad=True)
        shown += [repr(slide), slide._repr_html_(), repr(dataset), dataset._repr_html_()]
        shown += [repr(dataset.skipped), repr(openslide.OpenSlide(good))]
        show(lambda: slide.read_region((0, 0), 9, (9, 9)))
        show(lambda: tilecache.open_volume(good))
        show(lambda: tilecache.open_many(good))
        show(lambda: openslide.open_slide(missing))
        show(lambda: PatchDataset.from_csv(good, 9))
        show(lambda: PatchDataset([good], [[(0, 0)]], 9, masks=[missing.replace("svs", "png")]))
        for behaviour in (
            web.behaviour,
            lambda one: one.reply(403, f"{one.path}{one.headers}".encode()),
        ):
            web.behaviour = behaviour
            for url in (good, bad, missing, "s3://b/a.svs", good.replace("//", "//me:HUSH@")):
                show(lambda url=url: whole(tilecache.open(url)))
                show(lambda url=url: tilecache.find_slides(url))
                for words in (
                    ["info"],
                    ["info", "--json"],
                    ["warm"],
                    ["preview", "-o", disk / "o.png"],
                ):
                    done = command(*words, url)
                    shown += [done.stdout, done.stderr]
        shown += [command("stats", "--json").stdout, *(str(one.message) for one in warned)]
    assert [text for text in [*shown, *capfd.readouterr()] if "HUSH" in text] == []
    for path in disk.rglob("*"):
        assert "HUSH" not in str(path) and (path.is_dir() or b"HUSH" not in path.read_bytes())


def test_a_credential_process_gets_nothing_of_the_daemon_s_job(web, setenv, tmp_path):
    (tmp_path / "issue").write_text('#!/bin/sh\nexit "${ROLE:-3}"')
    (tmp_path / "issue").chmod(0o700)
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {tmp_path}/issue\n")
    setenv(AWS_CONFIG_FILE=tmp_path / "config", AWS_ENDPOINT_URL=web.url)
    with Daemon(ROLE="7") as daemon, pytest.raises(tilecache.TileCacheError, match="status: 3"):
        daemon.connect().open("s3://b/a.svs")


def test_an_azure_connection_string_with_a_signature(web, sample, setenv):
    (web.folder / "account").mkdir()
    (web.folder / "account/b").symlink_to("..")
    parts = f"BlobEndpoint={web.url}/account/;SharedAccessSignature=sv=1&sig=s1g"
    setenv(AZURE_STORAGE_CONNECTION_STRING=parts)
    same(whole(tilecache.open("az://b/a.svs")), sample.pixels)
    assert {path for path, _ in web.requests} == {"/account/b/a.svs?sv=1&sig=s1g"}


def test_a_bucket_s_region_is_found_once(web, setenv):
    def in_ireland(request):
        if "/eu-west-1/" in request.headers["Authorization"]:
            return request.serve()
        request.reply(301, headers={"x-amz-bucket-region": "eu-west-1"})

    web.behaviour = in_ireland
    (web.folder / "b").symlink_to(".")
    setenv(AWS_ENDPOINT_URL=web.url, **KEYS)
    for _ in range(2):
        whole(tilecache.open("s3://b/a.svs"))
    assert sum("/us-east-1/" in headers["Authorization"] for _, headers in web.requests) == 1
