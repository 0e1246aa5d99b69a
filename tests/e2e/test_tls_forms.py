"""Keys, certificates and stores as keytool and OpenSSL make them: each works, or the error names its form."""

import shlex
import ssl
from contextlib import contextmanager

import pytest

from harness.gateway import Gateway, binary
from harness.jobmanager import JobManager
from harness.processes import run, wait_until

PROTOCOLS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
SAN = "-addext subjectAltName=IP:127.0.0.1"
P256 = "ec -pkeyopt ec_paramgen_curve:P-256"
GOOD_KEYS = [
    "rsa:2048",
    "rsa:2048 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
    P256,
    "ec -pkeyopt ec_paramgen_curve:P-384",
    "ec -pkeyopt ec_paramgen_curve:P-521",
    "ed25519",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "password").write_text("changeit\n")
    return tmp_path


def openssl(arguments):
    run(["openssl", *shlex.split(arguments)])


def keytool(arguments):
    run(["keytool", "-J-XX:TieredStopAtLevel=1", *shlex.split(arguments), "-noprompt"], env={"LC_ALL": "C.UTF-8"})


def self_signed(name, key=P256, options=SAN):
    openssl(f"req -x509 -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {options}")


def issued(name, key=P256, extensions=SAN, signer="-CA ca.crt -CAkey ca.key"):
    openssl(f"req -newkey {key} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr {extensions}")
    openssl(f"x509 -req -in {name}.csr {signer} -copy_extensions copy -out {name}.crt")


def version_1(name, signer=None):
    issued(name, extensions="", signer=signer or f"-signkey {name}.key")
    assert "Version: 1" in run(["openssl", "x509", "-in", f"{name}.crt", "-text"]).stdout


def pem(name):
    return {"cert_file": f"{name}.crt", "key_file": f"{name}.key"}


def store(file):
    return {"file": file, "password_file": "password"}


def call_cluster(folder, name, tls, protocol=ssl.TLSVersion.TLSv1_3, client_ca=None):
    """The gateway's response for a cluster that serves the certificate `name`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.maximum_version = protocol
    context.load_cert_chain(f"{name}.crt", f"{name}.key")
    if client_ca:
        context.load_verify_locations(client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    with JobManager(bodies={".*": "served"}, tls=context) as cluster:
        with Gateway(folder, {"clusters": {"a": {"url": cluster.url, "tls": tls}}}) as gateway:
            return gateway.cluster("a").get("/config").text


@contextmanager
def serving(folder, tls):
    config = {"clusters": {"a": {"url": "127.0.0.1:1"}}, "tls": tls}
    if any(key.startswith("client_") for key in tls):
        config["auth"] = {"grants": [{"subject": "cert:*", "role": "viewer", "clusters": "*"}]}
    with Gateway(folder, config) as gateway:
        yield gateway


def curl(gateway, ca, client=None, protocol="1.3"):
    """The status; 000 if the handshake failed."""
    login = f"--cert {client}.crt --key {client}.key" if client else ""
    options = f"-s --noproxy * -o /dev/null -w %{{http_code}} --tls-max {protocol} --cacert {ca} {login}"
    return run(["curl", *options.split(), f"{gateway.url}/clusters"], check=False).stdout


def complaint(folder, tls):
    gateway = Gateway(folder, {"clusters": {"a": {"url": "https://127.0.0.1:1", "tls": tls}}})
    result = run([binary(), "check", "--config", gateway.file], check=False)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("key", GOOD_KEYS)
def test_each_kind_of_key_works_for_cas_servers_and_clients(folder, key):
    self_signed("ca", key)
    signer = "-CA ca.crt -CAkey ca.key" + key.removeprefix("rsa:2048") * ("sigopt" in key)
    for name in ("server", "client"):
        issued(name, key, signer=signer)
    for protocol in PROTOCOLS:
        assert call_cluster(folder, "server", {"ca_file": "ca.crt", **pem("client")}, protocol, "ca.crt") == "served"
    with serving(folder, {**pem("server"), "client_ca_file": "ca.crt"}) as gateway:
        assert [curl(gateway, "ca.crt", "client", protocol) for protocol in ("1.2", "1.3")] == ["200", "200"]


@pytest.mark.parametrize(
    ("kind", "key", "password"),
    [
        ("PKCS12", "EC", "changeit"),
        ("PKCS12", "Ed25519", "changeit"),
        ("PKCS12 -J-Dkeystore.pkcs12.legacy", "RSA", "changeit"),
        ("JKS", "EC -groupname secp521r1", "changeit"),
        ("JKS", "EC", "pässwörd"),
        ("JKS", "RSA", "пароль-密码-🔑"),
    ],
)
def test_a_keytool_store_serves_as_keystore_and_truststore(folder, kind, key, password):
    (folder / "password").write_text(password + "\n")
    own = f"-keystore own.store -storetype {kind} -storepass {password} -alias own"
    keytool(f"-genkeypair {own} -keypass {password} -keyalg {key} -dname CN=own -ext SAN=ip:127.0.0.1")
    keytool(f"-exportcert {own} -rfc -file own.crt")
    self_signed("peer")
    keytool(f"-importcert {own}-peer -file peer.crt")

    tls = {"keystore": store("own.store"), "truststore": store("own.store")}
    assert call_cluster(folder, "peer", tls, client_ca="own.crt") == "served"
    with serving(folder, {"keystore": tls["keystore"], "client_truststore": tls["truststore"]}) as gateway:
        assert curl(gateway, "own.crt", "peer") == "200"

    (folder / "password").write_text("another")
    assert "the password is wrong" in complaint(folder, tls)


def test_a_jks_key_may_have_a_password_of_its_own(folder):
    own = "-keystore own.jks -storetype JKS -storepass changeit"
    keytool(f"-genkeypair {own} -keypass clé-secrète -keyalg EC -dname CN=own -ext SAN=ip:127.0.0.1")
    keytool(f"-exportcert {own} -rfc -file own.crt")
    assert "key_password_file" in complaint(folder, {"keystore": store("own.jks")})
    (folder / "key.password").write_text("clé-secrète")
    with serving(folder, {"keystore": {**store("own.jks"), "key_password_file": "key.password"}}) as gateway:
        assert curl(gateway, "own.crt") == "200"


def test_jceks_is_a_truststore_and_is_named_as_a_keystore(folder):
    self_signed("peer")
    own = "-keystore own.jceks -storetype JCEKS -storepass changeit"
    keytool(f"-genkeypair {own} -keypass changeit -keyalg EC -dname CN=own")
    keytool(f"-importcert {own} -alias peer -file peer.crt")
    assert call_cluster(folder, "peer", {"truststore": store("own.jceks")}) == "served"
    assert "JCEKS store is not supported; convert" in complaint(folder, {"keystore": store("own.jceks")})


@pytest.mark.parametrize("options", ["", "-legacy", "-keypbe NONE -certpbe NONE", "-nomac"])
def test_openssls_pkcs12_stores_work(folder, options):
    self_signed("ca")
    issued("own")
    export = f"pkcs12 -export -passout pass:changeit {options}"
    openssl(f"{export} -in own.crt -inkey own.key -certfile ca.crt -out own.p12")
    openssl(f"{export} -in ca.crt -nokeys -out trust.p12")
    tls = {"keystore": store("own.p12"), "truststore": store("trust.p12")}
    assert call_cluster(folder, "own", tls, client_ca="ca.crt") == "served"


@pytest.mark.parametrize("key", ["rsa:2048", P256])
@pytest.mark.parametrize("conversion", ["pkey -outform DER", "pkcs8 -topk8 -nocrypt -outform DER", "pkey -traditional"])
def test_der_files_and_traditional_keys_work(folder, key, conversion):
    self_signed("own", key)
    openssl("x509 -in own.crt -outform DER -out own.cer")
    openssl(f"{conversion} -in own.key -out converted")
    tls = {"ca_file": "own.cer", "cert_file": "own.cer", "key_file": "converted"}
    assert call_cluster(folder, "own", tls, client_ca="own.crt") == "served"


def test_a_chain_may_list_its_ca_first(folder):
    self_signed("ca")
    issued("own")
    (folder / "own.crt").write_text((folder / "ca.crt").read_text() + (folder / "own.crt").read_text())
    with serving(folder, pem("own")) as gateway:
        assert curl(gateway, "ca.crt") == "200"


@pytest.mark.parametrize("make", [version_1, self_signed])
def test_a_self_signed_certificate_that_is_in_the_trust_file_works_in_every_role(folder, make):
    make("own")
    self_signed("gateway")
    for protocol in PROTOCOLS:
        assert call_cluster(folder, "own", {"ca_file": "own.crt", **pem("own")}, protocol, "own.crt") == "served"
    with serving(folder, {**pem("gateway"), "client_ca_file": "own.crt"}) as gateway:
        assert [curl(gateway, "gateway.crt", "own", protocol) for protocol in ("1.2", "1.3")] == ["200", "200"]


def test_a_version_1_root_is_a_ca(folder):
    version_1("ca")
    issued("server")
    assert call_cluster(folder, "server", {"ca_file": "ca.crt"}) == "served"


def test_a_version_1_certificate_from_a_ca_is_named_and_works_once_it_is_listed(folder):
    self_signed("ca")
    version_1("old", "-CA ca.crt -CAkey ca.key")
    assert "X.509 version 1" in call_cluster(folder, "old", {"ca_file": "ca.crt"})
    assert call_cluster(folder, "old", {"ca_file": "old.crt"}) == "served"
    with serving(folder, {**pem("ca"), "client_ca_file": "ca.crt"}) as gateway:
        assert curl(gateway, "ca.crt", "old") == "000"
        wait_until(lambda: "X.509 version 1" in gateway.log(), "the cause in the log")


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"key": "rsa:1024"}, "RSA under 2048 bits"),
        ({"key": "rsa-pss"}, "RSA-PSS"),
        ({"key": "ed448"}, "Ed448"),
        ({"key": "ec -pkeyopt ec_paramgen_curve:secp256k1"}, "curve"),
        ({"signer": "-CA ca.crt -CAkey ca.key -sha1"}, "SHA-1"),
        ({"extensions": "-addext keyUsage=digitalSignature"}, "no subject alternative name"),
        ({"extensions": f"{SAN} -addext extendedKeyUsage=clientAuth"}, "serverAuth"),
    ],
)
def test_a_clusters_unsupported_certificate_is_named(folder, form, cause):
    self_signed("ca")
    issued("server", **form)
    for protocol in PROTOCOLS:
        assert cause in call_cluster(folder, "server", {"ca_file": "ca.crt"}, protocol)
    if "key" in form:
        assert cause in complaint(folder, pem("server"))


def test_a_dsa_keystore_is_named(folder):
    keytool("-genkeypair -keystore own.p12 -storepass changeit -keyalg DSA -dname CN=own")
    assert "key is DSA" in complaint(folder, {"keystore": store("own.p12")})


@pytest.mark.parametrize(
    ("conversion", "setting", "cause"),
    [
        ("pkey -in own.key -aes256 -passout pass:changeit", "key_file", "encrypted PEM"),
        ("pkey -in own.key -traditional -aes256 -passout pass:changeit", "key_file", "encrypted PEM"),
        ("pkcs8 -topk8 -in own.key -outform DER -passout pass:changeit", "key_file", "encrypted"),
        ("genpkey -algorithm ed25519", "key_file", "does not fit"),
        ("pkcs12 -export -in own.crt -inkey own.key -passout pass:changeit", "key_file", "under `keystore`"),
        ("pkcs12 -export -in own.crt -inkey own.key -passout pass:changeit", "ca_file", "`truststore`"),
        ("crl2pkcs7 -nocrl -certfile own.crt", "ca_file", "PKCS7"),
        ("x509 -in own.crt -trustout -addtrust serverAuth", "ca_file", "TRUSTED CERTIFICATE"),
        ("x509 -in own.crt", "truststore", "it is PEM"),
    ],
)
def test_an_unsupported_file_is_named(folder, conversion, setting, cause):
    self_signed("own")
    openssl(f"{conversion} -out converted")
    value = store("converted") if "store" in setting else "converted"
    assert cause in complaint(folder, {**pem("own"), setting: value})
