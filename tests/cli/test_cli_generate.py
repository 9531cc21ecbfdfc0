"""`generate` and `check`: what they write, what they leave alone, and how they fail."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = Path("generated/_cpu/double.py")
TRIPLE = "import generated, numpy; print(generated.triple(numpy.ones(1, 'float32')))"


def test_the_package_runs_alone_and_follows_its_spec(project, run_python):
    without_opsmith = "import sys; sys.modules['opsmith'] = None; "
    assert run_python(without_opsmith + TRIPLE) == "[3.]\n"
    project.spec("triple", 4)
    project.run("generate")
    Path("generated").rename("renamed")
    assert run_python(without_opsmith + TRIPLE.replace("generated", "renamed")) == "[4.]\n"


def test_only_changed_files_are_written(project):
    for name in project.files():
        os.utime(name, ns=(0, 0))
    assert project.run("generate") == project.run("check") == "Everything is up to date.\n"
    project.spec("double", 5)
    project.run("generate")
    written = {name for name, content in project.files().items() if content and os.stat(name).st_mtime_ns}
    assert KERNEL.as_posix() in written
    assert all("double" in name for name in written)


@pytest.mark.parametrize(
    ("spoil", "problem", "diff_line"),
    [
        (lambda project: project.spec("double", 7), "stale or edited", "+        y[n] = 7 * x[n]"),
        (lambda _: KERNEL.write_text(KERNEL.read_text() + "mine = 1\n"), "stale or edited", "-mine = 1"),
        (lambda _: KERNEL.unlink(), "missing", "--- /dev/null"),
        (lambda _: Path("specs/double.yaml").unlink(), "left over", "+++ /dev/null"),
    ],
)
def test_check_shows_a_diff_and_writes_nothing_and_generate_mends(project, spoil, problem, diff_line):
    spoil(project)
    before = project.files()
    output = project.run("check", status=1)
    assert f"{KERNEL.as_posix()}: {problem}" in output
    assert diff_line in output
    assert project.files() == before
    project.run("generate")
    project.run("check")


def test_stale_files_go_and_the_users_stay(project):
    mine = [Path("generated/notes.py"), Path("tests/generated/test_mine.py"), Path("generated/_cpu/copy.py")]
    for path in mine[:2]:
        path.write_text("mine = 1\n")
    shutil.copytree("generated/_ops", "generated/backup/_ops")
    project.run("check")
    shutil.copy(KERNEL, mine[2])
    assert "copy.py: a copy of a generated file" in project.run("check", status=1)
    Path("specs/double.yaml").unlink()
    project.run("generate")
    assert [name for name in project.files() if "double" in name and "backup" not in name] == []
    assert all(path.exists() for path in [*mine, Path("generated/backup/_ops/double.py")])


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("mine = 1\n"),
        Path.touch,
        Path.mkdir,
        lambda path: path.symlink_to("nowhere"),
    ],
)
def test_nothing_is_written_if_a_file_of_the_users_is_in_the_way(project, make):
    project.spec("double", 5)
    project.spec("halve", 0.5)
    make(Path("tests/generated/test_halve.py"))
    before = project.files()
    assert "test_halve.py" in project.run("generate", status=2)
    assert project.files() == before


@pytest.mark.parametrize(
    ("step", "count"), [("write_bytes", 3), ("replace", 1), ("replace", 6), ("unlink", 2)]
)
def test_a_failure_midway_leaves_everything_as_it_was(project, monkeypatch, step, count):
    project.spec("double", 5)
    Path("specs/triple.yaml").unlink()
    Path("specs/gpu.yaml").write_text(
        Path("specs/double.yaml").read_text().replace("cpu", "cuda").replace("double", "gpu")
    )
    before, original, calls = project.files(), getattr(Path, step), iter(range(1, 10_000))

    def failing(*arguments):
        if next(calls) == count:
            raise OSError("No space left on device")
        return original(*arguments)

    monkeypatch.setattr(Path, step, failing)
    assert "No space left" in project.run("generate", status=2)
    assert project.files() == before


def generate_in_a_process(preamble):
    script = f"import os, signal, sys\nfrom opsmith.cli import main\n{preamble}\nmain(['generate'])"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def signalling(name, suffix):
    """Code that sends its process a signal just before a file is renamed to one with this suffix."""
    condition = f"event == 'os.rename' and str(arguments[1]).endswith({suffix!r})"
    return (
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.addaudithook(lambda event, arguments: {condition} and signal.raise_signal(signal.{name}))"
    )


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_write_that_the_system_cuts_short_leaves_everything_as_it_was(project):
    project.spec("double", 5)
    before = project.files()
    done = generate_in_a_process("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))")
    assert (done.returncode, "File too large" in done.stderr) == (2, True), done.stderr
    assert project.files() == before


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_amid_the_writing_waits_for_its_end(project, name):
    project.spec("double", 5)
    assert generate_in_a_process(signalling(name, os.path.join("_ops", "double.py"))).returncode != 0
    project.run("check")
    assert not [path for path in project.files() if "/." in path]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_leaves_a_package_that_refuses_to_run_until_the_next_one(project, run_python):
    project.spec("triple", 4)
    assert generate_in_a_process(signalling("SIGKILL", "_ops/triple.py")).returncode == -signal.SIGKILL
    with pytest.raises(AssertionError, match="ImportError: the files of `triple`.* different runs"):
        run_python(TRIPLE)
    for drafts in Path().rglob(".opsmith-*"):
        assert (drafts / ".gitignore").read_text() == "*\n"
        os.utime(drafts, (0, 0))
    project.run("generate")
    assert run_python(TRIPLE) == "[4.]\n"
    project.spec("triple", 3)
    project.run("generate")
    assert not list(Path().rglob(".opsmith-*"))


def test_text_reaches_a_terminal_that_cannot_show_it(project):
    spec = Path("specs/double.yaml")
    spec.write_text(spec.read_text() + "doc: Twice × → 日本\n", "utf-8")
    for encoding in ("cp1252", "ascii"):
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        done = subprocess.run(
            [sys.executable, "-m", "opsmith", "check"], env=environment, capture_output=True
        )
        assert (done.returncode, done.stderr.splitlines()[-1]) == (1, b"Run `opsmith generate`.")


def test_bad_specs_are_all_reported_and_change_nothing(project):
    project.spec("double", "k")
    project.spec("triple", "exq(1)")
    before = project.files()
    for command in ("generate", "check"):
        output = project.run(command, status=2)
        assert "specs/double.yaml:8:10: " in output
        assert "specs/triple.yaml:8:10: " in output
    assert project.files() == before


def test_only_renders_the_named_ops_and_keeps_the_rest(project):
    project.spec("double", 5)
    project.spec("triple", 6)
    project.run("generate", "--only", "double_grad")
    problems = [
        line for line in project.run("check", status=1).splitlines() if line.endswith("stale or edited")
    ]
    assert problems
    assert all("triple" in line for line in problems)
    assert "did you mean `double`?" in project.run("generate", "--only", "doubel", status=2)


def test_a_checkout_with_crlf_is_fresh(project):
    for name, content in project.files().items():
        if content:
            Path(name).write_bytes(content.replace(b"\n", b"\r\n"))
    project.run("check")
    Path("specs/double.yaml").unlink()
    project.run("generate")
    assert not KERNEL.exists()


def test_settings_apply_from_any_subfolder_and_only_to_their_package(workspace, monkeypatch):
    workspace.spec("double")
    settings = '[tool.opsmith]\nout = "src/ops"\ntests = false\nreference = "docs/ops.md"\n'
    Path("pyproject.toml").write_text(settings, encoding="utf-8-sig")
    workspace.run("generate", "--out", "elsewhere")
    assert sorted(os.listdir()) == ["elsewhere", "pyproject.toml", "specs"]
    monkeypatch.chdir("specs")
    workspace.run("generate")
    monkeypatch.chdir("..")
    assert sorted(os.listdir()) == ["docs", "elsewhere", "pyproject.toml", "specs", "src"]
    assert "dx[n] = " in Path("docs/ops.md").read_text()
    workspace.spec("double", 5)
    assert "docs/ops.md: stale" in workspace.run("check", status=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "there is no folder specs"),
        ('[tool.opsmith]\nspec = "a"', "did you mean `specs`?"),
        ("[tool.opsmith]\nout = false", "`out` in [tool.opsmith] must be a path"),
        ("[tool.opsmith", "pyproject.toml is not valid TOML"),
    ],
)
def test_bad_settings_are_explained(workspace, settings, message):
    Path("pyproject.toml").write_text(settings)
    assert message in workspace.run("generate", status=2)


def test_no_specs_start_no_package_but_the_last_may_be_removed(project):
    for path in Path("specs").iterdir():
        path.unlink()
    assert "there are no specs in specs" in project.run("generate", "--out", "other", status=2)
    project.run("generate")
    assert not KERNEL.parent.exists()


def test_output_is_the_same_for_any_hash_seed_and_number_of_processes(workspace):
    for number in range(16):
        workspace.spec(f"times{number}", number + 2)
    workspace.run("generate", "--only", "times0", "times1", "times2", "times3", "times4", "times5")
    serial = workspace.files()
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-m", "opsmith", "generate"], env=environment, check=True)
    assert serial.items() < workspace.files().items()


def test_watch_survives_a_bad_spec(project):
    command = [sys.executable, "-u", "-m", "opsmith", "generate", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as watcher:

        def wait_for(text):
            assert any(text in line for line in watcher.stdout), f"it stopped before saying {text}"

        try:
            wait_for("Watching specs")
            project.spec("double", "k")
            wait_for("specs/double.yaml:8:10")
            project.spec("double", 9)
            wait_for("Wrote")
        finally:
            watcher.kill()
    project.run("check")
