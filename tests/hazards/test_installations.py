"""Wherever a package is, and whatever happens to it or to its cache, no stale or broken kernel runs."""

import compileall
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from opsmith.runtime.cache import source_digest

SCALED = "import mine; print(mine.scaled(x)[1])"
COPIED = "import {} as package; print(np.array_equal(package.copy(x), x), 'numba' in sys.modules)"
WITHOUT_COMPILING = ["True", "False"]


def test_processes_racing_on_an_empty_cache(installation):
    script = """
        from opsmith import ops

        x = np.random.default_rng(0).standard_normal((2, 3, 101)).astype(np.float32)
        for stride in {}:
            expected = np.maximum(x[..., :-1], x[..., 1:])[..., ::stride]
            np.testing.assert_array_equal(ops.max_pool1d(x, window=2, stride=stride), expected)
        print("numba" in sys.modules)
    """
    shutil.rmtree(installation.root / "cache")
    strides = [1, 2, 3, 4] * 2
    with ThreadPoolExecutor(len(strides)) as pool:
        list(pool.map(lambda stride: installation.run(script.format([stride])), strides))
    assert installation.run(script.format(strides)) == ["False"]


def test_truncated_cache_files_are_compiled_again(installation):
    for entry in (installation.root / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert installation.run(COPIED.format("mine")) == ["True", "True"]
    assert installation.run(COPIED.format("mine")) == WITHOUT_COMPILING


def test_nothing_needs_to_be_writable(installation):
    # Permissions would not stop a superuser.
    script = """
        def refuse_writes(event, arguments):
            if event in ("os.mkdir", "os.rename") or event == "open" and arguments[2] & os.O_CREAT:
                raise PermissionError(13, "Permission denied", arguments[0])

        sys.addaudithook(refuse_writes)
        import mine
        print(mine.scaled(x)[1])
    """
    before = set(installation.root.rglob("*"))
    assert installation.run(script) == ["2.0"]
    assert set(installation.root.rglob("*")) == before


def test_a_regenerated_op_runs_its_new_math_and_a_process_never_mixes_two_generations(installation):
    installation.generate(factor=3)
    shutil.copytree(installation.root / "mine", installation.root / "later")
    installation.generate(factor=2)
    script = """
        import shutil
        from mine import copy, scaled

        def attempt(call):
            try:
                print(call()[1])
            except ImportError as error:
                print("restart" in str(error))

        {before}
        shutil.copytree("later", "mine", dirs_exist_ok=True, copy_function=shutil.copy)
        attempt(lambda: scaled(x[:9]))
        attempt(lambda: scaled.vjp(x)[1](x))
        attempt(lambda: copy(x))
    """
    # A gradient is loaded with its op, so it is the old one's.
    assert installation.run(script.format(before="scaled(x)"), "-B") == ["2.0", "2.0", "1.0"]
    installation.generate(factor=2)
    assert installation.run(script.format(before=""), "-B") == ["True", "True", "1.0"]
    assert installation.run(SCALED) == ["3.0"]


@pytest.mark.full
def test_a_regenerated_contraction_runs_its_new_term_and_epilogue(generate, run_python):
    spec = """
        op: distances
        devices: [cpu]
        inputs: {{a: "float32[M, K]", b: "float32[N, K]"}}
        outputs: {{y: "float32[M, N]"}}
        math: y[m, n] = {} * sum(abs(a[m, k] - {} * b[n, k]))
    """.replace("\n        ", "\n")
    script = "import kernels, numpy; x = numpy.ones((40, 50), 'f'); print(kernels.distances(x, x)[-1, -1])"
    for outer, inner in [(2, 3), (4, 3), (4, 5)]:
        project = generate(spec.format(outer, inner))
        assert float(run_python(script, cwd=project.out.parent)) == outer * 50 * (inner - 1)


@pytest.mark.full
def test_an_upgraded_runtime_or_compiler_compiles_afresh(installation):
    with (installation.root / "mine/_runtime/cpu/vectors/memory.py").open("a") as module:
        module.write("# the next version\n")
    assert installation.run(COPIED.format("mine")) == ["True", "True"]
    assert installation.run(COPIED.format("mine")) == WITHOUT_COMPILING
    upgrade = "import llvmlite; llvmlite.__version__ += '.post1'; "
    assert installation.run(upgrade + COPIED.format("mine")) == ["True", "True"]


def zipped(package):
    with zipfile.ZipFile(archive := package.with_name("app.zip"), "w") as file:
        for path in package.rglob("*.py"):
            file.write(path, path.relative_to(package.parent))
    shutil.rmtree(package)
    return archive / package.name


def bytecode_only(package):
    compileall.compile_dir(package, legacy=True, quiet=1)
    for path in package.rglob("*.py"):
        path.unlink()
    return package


def test_a_package_may_be_moved_renamed_nested_and_zipped(installation):
    (installation.root / "app").mkdir()
    (installation.root / "app/__init__.py").touch()
    (installation.root / "mine").rename(installation.root / "app/kernels")
    assert installation.run(COPIED.format("app.kernels")) == WITHOUT_COMPILING
    zipped(installation.root / "app")
    from_archive = "sys.path.append('app.zip'); " + COPIED.format("app.kernels")
    assert installation.run(from_archive) == WITHOUT_COMPILING


@pytest.mark.parametrize("ship", [lambda package: package, zipped, bytecode_only])
def test_the_runtime_s_hash_follows_its_code_however_it_is_shipped(tmp_path, ship):
    digests = set()
    for version in "12":
        (package := tmp_path / version / "runtime").mkdir(parents=True)
        (package / "module.py").write_text(f"VERSION = {version}")
        digests.add(source_digest(ship(package)))
    assert len(digests) == 2


def test_settings_meant_for_other_code_change_nothing(installation):
    settings = ["DISABLE_JIT", "BOUNDSCHECK", "DEBUGINFO", "ENABLE_CUDASIM", "DEBUG_NRT", "ENABLE_PROFILING"]
    environment = {f"NUMBA_{name}": "1" for name in settings} | {"NUMBA_OPT": "0", "LC_ALL": "C"}
    options = ["-OO", "-bb", "-Werror", "-Xdev", "-Xutf8=0"]
    script = "np.seterr(all='raise'); " + SCALED
    assert installation.run(script, *options, **environment) == ["2.0"]
