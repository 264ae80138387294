import socket
import sys
from pathlib import Path

import pytest

from benchmarks.rig import Program, free_port
from tests.chat import SCRIPT, chat_reply, chat_server, scripted
from unskew.task_sources import load_task
from unskew_training.drafting import answers, questions
from unskew_training.drafting.language_models import Local, Server


@pytest.mark.real
def test_a_careless_models_answers_become_a_clean_commented_task(unskew, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSKEW_LLM_API_KEY", "for-this-server")
    with chat_server(scripted) as (url, keys):
        unskew("draft", "dog", "cat", "--out", tmp_path / "pets.yaml", "--llm", url)
    task = load_task(tmp_path / "pets.yaml")
    assert keys == {"Bearer for-this-server"}
    assert task.classes["dog"].subtypes == ["poodle", "beagle", "labrador retriever"]
    assert task.classes["cat"].subtypes == ["siamese cat", "tabby cat", "persian cat"]
    assert task.attributes == {
        "setting": {"park": ["in a park", "on a street"], "sofa": ["on a sofa", "in a kitchen"]},
        "lighting": {"night": ["at night"], "sunshine": ["in sunshine"]},
    }
    assert SCRIPT["photo caption"] in task.scenes
    assert "# Subtypes do most" in (tmp_path / "pets.yaml").read_text()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((401, '{"error": "wrong key"}'), "wrong key"),
        ((200, '{"hello": "world"}'), "OpenAI's chat format"),
        ((200, "<html>"), "OpenAI's chat format"),
        (chat_reply(""), "no usable answers"),
        (chat_reply("I am sorry, I cannot help you with that."), "no usable answers"),
    ],
)
def test_a_failing_server_gets_an_error_and_no_file(unskew, tmp_path, monkeypatch, reply, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-server")
    with chat_server(lambda _: reply) as (url, keys):
        result = unskew("draft", "dog", "cat", "--out", tmp_path / "pets.yaml", "--llm", url, status=1)
    assert cause in result.stderr.splitlines()[-1]
    assert keys == {"Bearer none"}
    assert not list(tmp_path.iterdir())


def test_a_server_that_is_down_is_named(unskew, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        result = unskew("draft", "dog", "cat", "--out", tmp_path / "a.yaml", "--llm", f"http://{place}", status=1)
    assert f"{place} failed" in result.stderr


def test_a_reviewed_file_is_never_overwritten_unasked(unskew, tmp_path):
    (tmp_path / "pets.yaml").write_text("mine")
    assert "--force" in unskew("draft", "dog", "cat", "--out", tmp_path / "pets.yaml", status=1).stderr
    assert (tmp_path / "pets.yaml").read_text() == "mine"


@pytest.mark.real
def test_a_real_model_answers_alike_here_and_behind_a_real_server():
    name, port = "HuggingFaceTB/SmolLM2-135M-Instruct", free_port()
    chats = [questions.subject(["dog", "cat"], ""), questions.other_attribute(["dog", "cat"], "animal", "")]
    command = [Path(sys.executable).with_name("transformers"), "serve", name, "--host=127.0.0.1", f"--port={port}"]
    with Program([*command, "--device=cpu", "--dtype=float32"], port, "/health") as server:
        served = Server(server.url, None).answer(chats)
    local = Local(name, "cpu").answer(chats)
    assert all(map(answers.nouns, local))
    assert answers.nouns(served[0])[0] == answers.nouns(local[0])[0]
