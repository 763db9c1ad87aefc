"""Whose a frame is, and what the user can add."""

import pytest
from helpers import DATA, DRIVER, LOST, MAIN, REACHABLE, call, loss, rows, valgrind

import leakkit
from leakkit._names import bare


def attribute(*frames, **settings):
    logs = leakkit.loads(valgrind(loss(8, 1, LOST, *frames)), **settings)
    return rows(logs.findings, "api", "site_line")[0]


@pytest.mark.parametrize(
    ("frame", "origin"),
    [
        ("??? (in /usr/lib/aarch64-linux-gnu/tegra/libnvanything.so)", "vendor"),
        (r"??? (in C:\Windows\System32\NVCUDA64.DLL)", "vendor"),
        ("??? (in /x/site-packages/nvidia/cublas/lib/libcublas.so.12)", "vendor"),
        ("cudaMalloc (in /app/static)", "vendor"),
        ("cudaHostAlloc (in /x/site-packages/cupy_backends/runtime.so)", "vendor"),
        ("??? (in /usr/lib/x86_64-linux-gnu/libdcgm.so.3)", "vendor"),
        ("cp_async_bulk_cp_mask (cp_async_bulk.h:236)", "vendor"),
        ("_fetchInitializingClassList(bool) (in /usr/lib/libobjc.A.dylib)", "system"),
        ("cudaFeedStage (in /app/static)", "user"),
        ("cudaMallocChecked(int) (gpu.cpp:3)", "user"),
        ("??? (in /app/libcudatools.so)", "user"),
        ("ncclAllReduce (collectives.cc:117)", "vendor"),
        ("ncclHelper (train.cc:117)", "user"),
        ("??? (in /opt/torch/lib/libtorch_cuda.so)", "third-party"),
        ("json_parse (in /usr/lib/libjson.so.1)", "third-party"),
        ("strdup (strdup.c:42)", "system"),
        ("read(Config&) (config.h:42)", "user"),
        ("push_back (stl_vector.h:1287)", "system"),
        ("push_back (ring.h:12)", "user"),
        ("???", "unknown"),
    ],
)
def test_origin(frame, origin):
    assert leakkit.loads(valgrind(loss(8, 1, LOST, frame, MAIN))).frames["origin"][1] == origin


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([call("cuMemAlloc_v2", "libcuda.so.1"), call("cublasCreate_v2", "libcublas.so.13")], ("cublasCreate", 90)),
        (
            [call("cudaMalloc"), "cudaError cudaMalloc<int>(int**, unsigned long) (cuda_runtime.h:879)"],
            ("cudaMalloc", 90),
        ),
        (
            [DRIVER, "helper(int) (in /app/a)", "__cudart5 (in /app/a)", "cudaMemcpyAsync_ptsz (in /app/a)"],
            ("cudaMemcpyAsync", 90),
        ),
        (
            [call("cudaLaunchKernel"), "__device_stub__Z4fillPf(float*) (x.cudafe1.stub.c:1)", "fill(float*) (k.cu:3)"],
            ("cudaLaunchKernel", 90),
        ),
        (["xmalloc (util.c:5)"], (None, 90)),
        (["make_node (util.c:5)"], (None, 5)),
        (["_IO_file_doallocate (filedoalloc.c:101)", "new_do_write (fileops.c:1)", "printf (printf.c:33)"], (None, 90)),
        (["compare (sort.c:5)", "msort_with_tmp (msort.c:1)", "qsort (msort.c:9)"], (None, 5)),
    ],
)
def test_call_and_site(frames, expected):
    assert attribute(*frames, MAIN) == expected


def test_inlined_thrust_is_not_the_users_code():
    findings = leakkit.load(DATA / "valgrind/app_ok.n2.log.xz").findings
    assert set(findings["site_file"].dropna()) == {"app.cu"}


def test_the_user_names_wrappers_and_their_own_code():
    assert attribute("Arena::take(int) (arena.h:5)", MAIN, wrappers=["Arena::*"]) == (None, 90)
    installed = "mesh_new (in /usr/lib/libmesh.so.2)"
    for settings, origin in (({}, "third-party"), ({"mine": "libmesh"}, "user"), ({"mine": ["/usr/lib"]}, "user")):
        assert leakkit.loads(valgrind(loss(8, 1, LOST, installed, MAIN)), **settings).frames["origin"][1] == origin
    assert attribute("at::mine() (/src/lab/a.cc:5)", MAIN, mine=["src/lab"]) == (None, 5)
    assert attribute("cudaMalloc (in /app/a)", MAIN, mine=["/app"]) == ("cudaMalloc", 90)


def test_the_users_rules_file_extends_everything(tmp_path):
    (rules := tmp_path / "rules.toml").write_text("""
        [[library]]
        name = "cuNew"
        origin = "vendor"
        modules = ["libcunew.so*"]
        [[pair]]
        acquire = ["cunewOpen*"]
        release = ["cunewClose*"]
        [[noise]]
        name = "Our registry"
        verdict = "one-time"
        kinds = ["leaks"]
        functions = ["registry_add"]
        reason = "Filled once."
    """)
    text = valgrind(
        loss(8, 1, LOST, "cunewOpenPort (in /x/libcunew.so.1)", MAIN),
        loss(99, 99, REACHABLE, "registry_add (r.c:1)", MAIN),
    )
    table = leakkit.triage(leakkit.loads(text, rules=rules))
    assert rows(table, "verdict", "release", "rule") == [
        ("leak", "cunewClosePort", None),
        ("one-time", None, "Our registry"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[libary]]", "unknown section"),
        ("[[pair]]\nacquire = ['a']", "release is missing"),
        ("[[pair]]\nacquire = 'a'", "list of strings"),
        ("[[library]]\nname = 'a'\norigin = 'nvidia'", "one of"),
        ("[mine]\nwraper = []", "unknown key"),
        ("= =", "cannot read"),
    ],
)
def test_a_mistake_in_the_rules_is_named(tmp_path, text, cause):
    (rules := tmp_path / "rules.toml").write_text(text)
    with pytest.raises(leakkit.LeakkitError, match=f"rules.toml.*{cause}"):
        leakkit.loads(valgrind(), rules=rules)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        ("std::map<int, int>* ns::(anonymous namespace)::f<int>(int) const [clone .isra.0]", "ns::f"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("bool A::operator<(A const&) const", "A::operator<"),
        ("pthread_once@@GLIBC_2.34", "pthread_once"),
    ],
)
def test_bare_names(function, name):
    assert bare(function) == name


@pytest.mark.parametrize(
    ("module", "library"),
    [
        ("/usr/lib/x86_64-linux-gnu/nvidia/current/libGLX_nvidia.so.470", "graphics driver"),
        ("/usr/lib/aarch64-linux-gnu/nvidia/libnvanything.so", "Tegra driver"),
        ("/usr/lib/libpulse.so.0.24", "libpulse (installed package)"),
        ("/x/site-packages/y.libs/libpng16-ab12cd34.so.16", "libpng16 (installed package)"),
    ],
)
def test_a_library_is_named_without_its_version(module, library):
    assert leakkit.loads(valgrind(loss(8, 1, LOST, f"??? (in {module})", MAIN))).findings["library"][0] == library


def test_both_spellings_of_an_unnamed_namespace_are_dropped():
    assert bare("void at::<unnamed>::f<int>(int)") == bare("at::(anonymous namespace)::f(int)") == "at::f"
    assert bare("<unnamed>::f(int)") == bare("void <unnamed>::f<int>(int)") == "f"
