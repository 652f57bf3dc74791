"""Requests go where botocore, the AWS CLI's library, sends them. A loopback proxy records ours."""

import itertools
from urllib.parse import urlsplit

import boto3
import pytest

import tilecache

KEYS = "aws_access_key_id = key\naws_secret_access_key = secret\n"
ONE, TWO = "endpoint_url = http://one.invalid\n", "endpoint_url = http://two.invalid:9000/root\n"
SERVICES = f"services = lab\n[services lab]\nsts =\n  {ONE}s3 =\n  # ours\n\n  {TWO}"
VIRTUAL = "s3 =\n    addressing_style = virtual\n"
CASES = {
    "nothing": ("", {}),
    "a region": ("[default]\nregion = eu-west-1\n", {}),
    "China": ("[default]\nregion = cn-north-1\n", {}),
    "FIPS": ("[default]\nregion = us-east-2\nuse_fips_endpoint = true\n", {}),
    "IPv6": ("[default]\nregion = eu-west-1\ns3 =\n use_dualstack_endpoint = true\n", {}),
    "accelerated": ("[default]\ns3 =\n use_accelerate_endpoint = true\n", {}),
    "an endpoint": (f"[default]\n{TWO}", {}),
    "profile default": (f"[profile default]\n{ONE}{KEYS}", {}),
    "both defaults": (f"[profile default]\n{ONE}[default]\n{TWO}", {}),
    "quoted": (f'[profile "my lab"]\n{ONE}{KEYS}', {"AWS_PROFILE": "my lab"}),
    "spaced": (f"[profile   lab ] ; ours\n{ONE}{KEYS}", {"AWS_PROFILE": "lab"}),
    "indented": (f"[default]\n  region = lab-1\n  {ONE}", {}),
    "Windows": ("[default]\r\nENDPOINT_URL: http://one.invalid\r\n", {}),
    "the default profile": (f"[profile lab]\n{ONE}{KEYS}", {"AWS_DEFAULT_PROFILE": "lab"}),
    "services": (f"[default]\n{ONE}{SERVICES}", {}),
    "a variable": (f"[default]\n{SERVICES}", {"AWS_ENDPOINT_URL": "http://three.invalid"}),
    "S3's variable": (
        "",
        {"AWS_ENDPOINT_URL": "http://one.invalid", "AWS_ENDPOINT_URL_S3": "http://two.invalid"},
    ),
    "ignored": (f"[default]\nignore_configured_endpoint_urls = true\n{ONE}", {}),
    "virtual hosts": (f"[default]\n{TWO}{VIRTUAL}", {}),
    "paths": ("[default]\ns3 =\n addressing_style = path\n", {}),
}


@pytest.fixture
def configure(web, tmp_path, monkeypatch):
    def configure(text, variables):
        (tmp_path / "config").write_bytes(text.encode())
        own = {"AWS_CONFIG_FILE": str(tmp_path / "config")}
        if "region" not in text:
            own["AWS_DEFAULT_REGION"] = "us-west-2"
        if KEYS not in text:
            own |= {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
        proxies = dict.fromkeys(["http_proxy", "https_proxy"], web.url) | {"no_proxy": "none"}
        for name, value in (own | proxies | variables).items():
            monkeypatch.setenv(name, value)

    def refuse(request):
        # Answer a CONNECT tunnel in plain text, which fails the TLS handshake at once.
        if request.command != "CONNECT":
            return request.reply(404)
        request.reply(200)
        request.connection.recv(4096)
        request.wfile.write(b"no TLS here")

    web.behaviour = refuse
    return configure


def ours(web, bucket="cohort"):
    """The URL that tilecache requests, or for https only its host and port."""
    web.forget()
    with pytest.raises(tilecache.TileCacheError):
        tilecache.open(f"s3://{bucket}/a.svs")
    return web.requests[0][0]


class NotSentError(Exception):
    pass


def botocores(bucket):
    def stop(request, **_):
        raise NotSentError(request.url)

    client = boto3.Session().client("s3")
    client.meta.events.register("before-send", stop)
    with pytest.raises(NotSentError) as caught:
        client.get_object(Bucket=bucket, Key="a.svs")
    url = urlsplit(str(caught.value))
    return url.geturl() if url.scheme == "http" else f"{url.netloc}:443"


@pytest.mark.parametrize(
    ("case", "bucket"),
    [
        *((case, "cohort") for case in CASES),
        *itertools.product(["nothing", "virtual hosts"], ["with.dots", "Old_Name"]),
    ],
)
def test_the_url_is_botocores(case, bucket, configure, web):
    configure(*CASES[case])
    assert ours(web, bucket) == botocores(bucket)


def test_a_change_to_the_file_counts_at_once(configure, web):
    for text in (ONE, TWO, ONE):
        configure(f"\ufeff[default]\n{text}", {})
        assert ours(web) == f"{text.split()[-1]}/cohort/a.svs"


@pytest.mark.parametrize(
    ("endpoint", "host"),
    [("store", "cohort.store"), ("cohort.x", "cohort.x"), ("b.x", "cohort.b.x")],
)
def test_a_virtual_host_always_names_the_bucket(endpoint, host, configure, web):
    variables = {"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"}
    configure("", variables | {"AWS_ENDPOINT_URL": f"http://{endpoint}.invalid"})
    assert ours(web) == f"http://{host}.invalid/a.svs"


@pytest.mark.parametrize(
    ("text", "variables", "cause"),
    [
        (f"[profile lab]\n{ONE}", {"AWS_PROFILE": "lba"}, 'no AWS profile "lba"'),
        ("[default]\nservices = lab\n", {}, r"no section \[services lab\]"),
        ("[default]\nendpoint_url\n", {}, "malformed in line 2"),
        ("[default]\ns3 =\n addressing_style = host\n", {}, "addressing_style"),
    ],
)
def test_a_mistake_sends_nothing(text, variables, cause, configure, web):
    configure(text, variables)
    with pytest.raises(tilecache.UnavailableError, match=cause):
        tilecache.open("s3://cohort/a.svs")
    assert not web.requests
