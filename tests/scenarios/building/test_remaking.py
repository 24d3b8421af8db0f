"""The user's files, as conda's packages and a toolchain come and go."""


def test_they_stay_and_only_what_was_put_into_cuda_home_is_set_aside(solve, source, machine):
    def install(lines, *options):
        solve(lines)
        result = machine.run("install", "--json", *options)
        assert result.status == 0, result.output
        return "files-set-aside" in result.codes

    prefix = machine.folder / ".cudalock/default"
    source("ops", torch=True)
    assert not install("numpy")
    (prefix / "share/corpus.txt").write_text("words")
    assert not install("torch==2.4.1; ./ops")
    assert not install("torch==2.4.1; ./ops", "--reinstall")
    machine.folder = machine.folder.rename(machine.folder.with_name("moved"))
    prefix = machine.folder / ".cudalock/default"
    assert not install("torch==2.4.1; ./ops")
    (prefix / "cudalock-meta/cuda/include/mine.h").write_text("header")
    assert install("numpy")
    assert (prefix / "share/corpus.txt").read_text() == "words"
    kept = [path for path in prefix.glob("cudalock-meta/set-aside/**/*") if path.is_file()]
    assert [(path.name, path.read_text()) for path in kept] == [("mine.h", "header")]
