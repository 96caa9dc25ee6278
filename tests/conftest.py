import contextlib
import gc
import json
import os
import shutil
import socket
import sys
from collections import namedtuple
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

from support.browser import BROKEN_WORDS, Browser
from support.provider import Provider
from support.studies import ADAPTERS, DATA, ROOT, Study
from support.synthetic import SyntheticAdapter
from urusilla_core.base import canonical, downloads
from urusilla_core.cli import main
from urusilla_core.lab.evidence import validation
from urusilla_core.runtime.watching import watch


class Outcome(namedtuple("Outcome", "status out err")):
    @property
    def words(self):
        """The output as one line, since prose is wrapped."""
        return " ".join(self.out.split())


settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# Without bytecode, every process that a test starts would compile all that it imports again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# As the command does: the frameworks are millions of objects, which are slow to scan.
gc.set_threshold(100_000, 10, 100)


def pytest_collection_modifyitems(items):
    for item in items:
        is_apart = {"provider", "browse"} & set(item.fixturenames)
        if not (is_apart or item.get_closest_marker("slow")):
            item.add_marker("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    """No test reads the user's caches, or connects anywhere but loopback."""
    monkeypatch.setenv("URUSILLA_LAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("URUSILLA_LAB_LIBRARY", str(tmp_path / "library"))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(DATA / "tiktoken"))
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(watch.forget)  # so that each test is a process that has seen nothing
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost", b"127.0.0.1"), f"a test looked up {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture(autouse=True)
def no_authorities(request, monkeypatch):
    """Each new HTTP client would load every certificate, and only downloads need one."""
    if not request.node.get_closest_marker("downloads"):
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(ROOT / "tests/support/site"))


@pytest.fixture(scope="session")
def data():
    if not (DATA / "vectors").is_dir():
        pytest.skip("the Lab's reference files are not in URUSILLA_TEST_DATA")
    return DATA


@pytest.fixture
def no_tokenizer(monkeypatch, tmp_path):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "empty"))


@pytest.fixture
def capsule(tmp_path, monkeypatch):
    """Settings that teach the Capsule, or a stand-in pinned in its place where we lack it."""
    path = DATA / "lab" / "urusilla_capsule_v0_1.json"
    if not path.exists():
        (path := tmp_path / "stand-in.json").write_text(json.dumps({"grammar": ["rule"] * 3000}))
        digest = canonical.sha256(path.read_bytes())
        monkeypatch.setattr(downloads, "CAPSULE", replace(downloads.CAPSULE, sha256=digest))
        evidence = validation.packaged("agent-result")["properties"]["artifact_evidence"]
        monkeypatch.setitem(evidence["properties"]["capsule_sha256"], "const", digest)
    return {"teaching": "capsule", "capsule": str(path)}


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def study(tmp_path, provider):
    """Makes a study whose provider answers rightly, until a test gives it another script."""

    def make(tasks=None, folder="study", **settings):
        made = Study(tmp_path / folder, provider.url, tasks, **settings)
        provider.script = made.answer
        return made

    return make


@pytest.fixture
def synthetic(provider, monkeypatch):
    """Installs the adapter named "synthetic", which asks `provider` without a socket."""
    monkeypatch.syspath_prepend(ROOT / "tests/support/site")
    monkeypatch.setattr(SyntheticAdapter, "provider", provider)


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return request.param


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        return Outcome(main([str(each) for each in arguments]), *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not program:
        pytest.skip("neither chromium nor google-chrome is on PATH")
    with contextlib.closing(Browser(program)) as browser:
        yield browser


@pytest.fixture
def browse(chromium):
    """Opens a page in Chromium. It must work offline, in the dark, in print and on a phone."""

    @contextlib.contextmanager
    def opened(path):
        with chromium.offline_page() as page:
            trouble = []
            page.on("pageerror", lambda error: trouble.append(error))
            page.on("console", lambda message: trouble.append(message.text))
            page.on("request", lambda r: r.url.startswith("file:") or trouble.append(r.url))
            page.goto(path.as_uri())
            yield page
            background = "getComputedStyle(document.body).backgroundColor"
            light = page.evaluate(background)
            page.emulate_media(color_scheme="dark")
            assert page.evaluate(background) != light
            for media, width in (("print", 688), ("screen", 390), ("screen", 360)):
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 740})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
                assert page.evaluate(BROKEN_WORDS) == []
            assert trouble == []

    return opened
