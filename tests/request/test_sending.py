"""A variable that a project's files name goes only to a host that the user has named."""

import pytest

from support.server import IndexServer
from support.terminal import run_at_terminal
from support.wheels import make_wheel

SECRET = "s3cretvalue"
SOLVE = ["solve", "--gpu", "none", "--json"]
PROJECT = '[project]\nname = "x"\nversion = "1"\ndependencies = ["six"]\n'


@pytest.fixture
def other(machine, server, tmp_path):
    """A server that only the project names. It has six 2.0, and the machine's index 1.0."""
    machine.env |= {"PIP_INDEX_URL": server.url, "XDG_CONFIG_HOME": str(tmp_path / "settings")}
    machine.env |= dict.fromkeys(("TOKEN", "token", "UV_INDEX_CORP_PASSWORD"), SECRET)
    machine.env.pop("UV_NO_CONFIG")
    index = IndexServer(tmp_path / "other")
    index.host = index.root.removeprefix("http://")
    make_wheel(server.folder, "six", "1.0")
    make_wheel(index.folder, "six", "2.0")
    yield index
    index.close()


def write(machine, name, text, host):
    (machine.folder / name).write_text(text.replace("HOST", host))


@pytest.fixture
def with_login(machine, other):
    other.authorization = "Basic bWU6czNjcmV0dmFsdWU="
    write(machine, "environment.in", "-i http://me:${TOKEN}@HOST/simple/\nsix\n", other.host)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("environment.in", "six\n-r http://HOST/${TOKEN}/more.txt"),
        ("environment.in", "six\n-f http://HOST/?key=${token}"),
        ("environment.in", "six @ http://HOST/x${TOKEN}/six-2.0-py3-none-any.whl"),
        ("environment.in", "git+http://HOST/six.git@${TOKEN}"),
        ("environment.in", "--extra-index-url http://HOST/simple/\nx${TOKEN}"),
        ("environment.in", "six\n--vendors http://HOST/${TOKEN}"),
        ("environment.yml", "channels:\n- http://HOST/t/$TOKEN/c\ndependencies:\n- six"),
        ("environment.yml", "dependencies:\n- http://HOST/${TOKEN}/c::six"),
        ("pyproject.toml", PROJECT + '[[tool.uv.index]]\nname = "corp"\nurl = "http://HOST/s"'),
        ("uv.toml", 'extra-index-url = ["http://me:${TOKEN}@HOST/simple/"]'),
    ],
)
def test_nothing_is_sent_and_the_flag_is_printed(machine, other, name, text):
    write(machine, name, text, other.host)
    if name == "uv.toml":
        write(machine, "environment.in", "six", "")
    result = machine.run(*SOLVE)
    assert (result.status, other.requests, SECRET in result.output) == (2, [], False)
    assert f"--send-to {other.host}\n" in result.finding("unconfirmed-host")["fix"]


def test_an_empty_variable_names_no_host(machine, other):
    machine.env["EMPTY"] = ""
    write(machine, "environment.in", "git+http://${EMPTY}/HOST/${TOKEN}/six.git", other.host)
    codes = machine.run(*SOLVE).codes
    assert (other.requests, codes) == ([], ["unconfirmed-host"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_remote_file_cannot_ask_for_one_either(machine, other, encoding):
    (other.folder / "list.txt").write_text("six\n-r ${TOKEN}.txt\n", encoding)
    write(machine, "environment.in", "-r http://HOST/files/list.txt", other.host)
    assert machine.run(*SOLVE).codes == ["unconfirmed-host"]
    assert other.requests == ["/files/list.txt"]


@pytest.mark.parametrize("command", ["init", "add six"])
def test_init_and_add_stop_too(machine, server, other, command):
    text = "six\n-r http://HOST/${TOKEN}/more.txt"
    write(machine, "requirements.txt", text, server.root.removeprefix("http://"))
    assert machine.run(*command.split(), *SOLVE[1:]).codes[0] == "unconfirmed-host"
    assert [path for path in server.requests if SECRET in path] == []


@pytest.mark.usefixtures("with_login")
@pytest.mark.parametrize(
    ("flags", "env", "is_allowed"),
    [
        ("--send-to HOST", {}, True),
        ("--send-to 127.0.0.1", {}, True),
        ("--send-to 127.0.0.1:1", {}, False),
        ("", {"CUDALOCK_SEND_TO": "example.org,HOST"}, True),
        ("", {"PIP_INDEX_URL": "http://HOST/mirror/"}, True),
        ("-f http://me:${TOKEN}@HOST/simple/six/", {}, True),
    ],
)
def test_the_user_names_a_host(machine, other, flags, env, is_allowed):
    env = {name: value.replace("HOST", other.host) for name, value in env.items()}
    result = machine.run(*SOLVE, *flags.replace("HOST", other.host).split(), **env)
    assert (result.status == 0, bool(other.requests)) == (is_allowed, is_allowed), result.output


def test_an_input_cannot_allow_its_own_host(machine, other):
    write(machine, "environment.in", "--send-to HOST\n-f http://HOST/${TOKEN}\nsix", other.host)
    assert (machine.run(*SOLVE).codes, other.requests) == (["bad-input"], [])


def test_a_version_or_a_whole_address_from_a_variable_needs_no_leave(machine, other):
    write(
        machine, "environment.in", "-i ${INDEX}\n-f http://HOST/simple/six/\nsix==${V}", other.host
    )
    assert machine.run(*SOLVE, INDEX=other.url, V="2.0").locked == {"six": "2.0"}


@pytest.mark.usefixtures("with_login")
def test_an_answer_at_a_prompt_is_remembered_outside_the_project(machine, other, tmp_path):
    assert run_at_terminal(machine, SOLVE, "n\n").codes == ["unconfirmed-host"]
    asked = run_at_terminal(machine, SOLVE, "y\n")
    assert f"environment.in:1 would send TOKEN to {other.host}" in asked.stderr
    assert asked.locked == machine.run(*SOLVE, "--upgrade").locked == {"six": "2.0"}
    assert (tmp_path / "settings/cudalock/send-to.txt").read_text() == f"{other.host} TOKEN\n"
    write(machine, "environment.in", "-i http://me:${token}@HOST/simple/\nsix\n", other.host)
    assert machine.run(*SOLVE).codes == ["unconfirmed-host"]
