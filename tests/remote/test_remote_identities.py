"""Credentials from cloud metadata services and gcloud's login, mocked on loopback."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest
from support.daemon import Daemon
from support.pixels import same, whole
from support.web import Web

import tilecache

ROLE = {"Code": "Success", "AccessKeyId": "t0ken", "SecretAccessKey": "secret", "Token": "session"}
ROLE["Expiration"] = "2999-01-01T00:00:00Z"


def send(request, status=200, **fields):
    request.reply(status, json.dumps(fields).encode())


@pytest.fixture
def issuer(web, monkeypatch):
    """A mock token service. `web` becomes bucket `b` of every cloud, and requires `t0ken`."""
    (web.folder / "b").symlink_to(".")
    web.behaviour = lambda one: (
        one.serve() if "t0ken" in one.headers.get("Authorization", "") else one.reply(401)
    )
    for name in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, web.url)
    with Web(web.folder) as started:
        yield started


@pytest.mark.parametrize("on_put", [lambda one: one.reply(403), lambda one: one.stall()])
def test_an_instance_may_have_only_imdsv1(on_put, issuer, sample, monkeypatch):
    def answer(request):
        if request.command == "PUT":
            return on_put(request)
        send(request, **ROLE) if request.path.endswith("/role") else request.reply(200, b"role")

    issuer.behaviour = answer
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    same(whole(tilecache.open("s3://b/a.svs")), sample.pixels)
    monkeypatch.setenv("AWS_EC2_METADATA_V1_DISABLED", "true")
    with pytest.raises(tilecache.UnavailableError, match="no credentials"):
        tilecache.open("s3://b/a.svs")


def test_gkes_metadata_server_may_start_late(issuer, sample, free_port, monkeypatch):
    monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{free_port}")
    with ThreadPoolExecutor(1) as pool:
        opening = pool.submit(tilecache.open, "gs://b/a.svs")
        time.sleep(1)
        with Web(issuer.folder, address=("127.0.0.1", free_port)) as late:
            late.behaviour = lambda one: send(
                one, 503 if len(late.requests) < 2 else 200, access_token="t0ken", expires_in=3600
            )
            same(whole(opening.result()), sample.pixels)


def test_an_expired_gcloud_login_is_named_and_a_new_one_is_taken(issuer, sample, monkeypatch):
    valid = ["first"]

    def answer(request):
        if parse_qs(request.body.decode())["refresh_token"] != valid:
            return send(request, 400, error="invalid_grant", error_description="expired")
        send(request, access_token="t0ken", expires_in=0)

    def log_in(token):
        login = {"type": "authorized_user", "client_id": "id", "client_secret": "secret"}
        login |= {"refresh_token": token, "token_uri": issuer.url}
        (issuer.folder / "application_default_credentials.json").write_text(json.dumps(login))

    issuer.behaviour = answer
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(issuer.folder))
    log_in("first")
    slide = tilecache.open("gs://b/a.svs")
    valid[0] = "second"
    with pytest.raises(tilecache.UnavailableError, match="invalid_grant.*gcloud auth"):
        whole(slide)
    log_in("second")
    same(whole(slide), sample.pixels)


@pytest.mark.parametrize(
    ("variables", "header", "version", "client"),
    [
        (("MSI_ENDPOINT", "MSI_SECRET"), "secret", "2017-09-01", "clientid"),
        (("IDENTITY_ENDPOINT", "IDENTITY_HEADER"), "X-IDENTITY-HEADER", "2019-08-01", "client_id"),
    ],
)
def test_azures_identities(variables, header, version, client, issuer, sample, monkeypatch):
    issuer.behaviour = lambda one: send(one, access_token="t0ken", expires_on="99999999999")
    # The daemon starts before the variables are set, so only the job has them.
    with Daemon() as daemon:
        monkeypatch.setenv(variables[0], f"{issuer.url}/token")
        monkeypatch.setenv(variables[1], "hush")
        monkeypatch.setenv("DEFAULT_IDENTITY_CLIENT_ID", "cluster")
        same(whole(daemon.connect().open("az://b/a.svs")), sample.pixels)
    [(path, headers)] = issuer.requests
    query = parse_qs(urlsplit(path).query)
    assert (headers[header], query["api-version"], query[client]) == (
        "hush",
        [version],
        ["cluster"],
    )


def test_a_containers_role_is_waited_for_and_never_replaced_by_the_instances(
    issuer, sample, monkeypatch
):
    statuses = [503, 200, 403]
    issuer.behaviour = lambda one: send(one, statuses.pop(0), **ROLE)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.url}/one")
    same(whole(tilecache.open("s3://b/a.svs")), sample.pixels)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.url}/two")
    with pytest.raises(tilecache.UnavailableError, match="credentials.*403"):
        tilecache.open("s3://b/a.svs")
    assert [path for path, _ in issuer.requests] == ["/one", "/one", "/two"]
