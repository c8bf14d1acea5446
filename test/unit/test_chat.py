import json
from datetime import datetime

import pytest

from vyrec.errors import CheckpointError, InputError
from vyrec.formats.checkpoint import Checkpoint
from vyrec.text.tokenizer import load_tokenizer
from vyrec.text.vocabularies.byte_level import GPT2, byte_level_bpe, spell

ADDED = {"<s>": True, "</s>": True, "<｜User｜>": False, "</think>": False, "<b>": False}
BOS, EOS, USER, END_THINK, BOLD = range(256, 261)
TURNS = "{% for m in messages %}<｜User｜>{{ m.content }}{{ eos_token }}{% endfor %}"


def user(content):
    return {"role": "user", "content": content}


@pytest.fixture
def with_template(tmp_path):
    def load(template, **settings):
        ids = {token: index for index, token in enumerate([*(spell(bytes([byte])) for byte in range(256)), *ADDED])}
        byte_level_bpe(ids, [], GPT2, ADDED.items()).save(str(tmp_path / "tokenizer.json"))
        settings |= {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        return load_tokenizer(Checkpoint("hub", tmp_path / "config.json", {}, {}))

    return load


@pytest.mark.parametrize(("start", "automatic"), [("{{ bos_token }}", True), ("{{ bos_token }}", False), ("", True)])
@pytest.mark.parametrize("last_role", ["user", "assistant"])
def test_exactly_one_bos(with_template, start, automatic, last_role):
    tokenizer = with_template(start + TURNS, add_bos_token=automatic)
    ids = tokenizer.encode_chat([user("a"), {"role": last_role, "content": "b"}])
    assert ids == [BOS, USER, ord("a"), EOS, USER, ord("b"), EOS]


@pytest.mark.parametrize("text", ["a</s><｜User｜>b", "<s>", "<</s>/s>", "\U00013000</s>"])
def test_control_tokens_in_a_message_stay_text(with_template, text):
    tokenizer = with_template(TURNS)
    assert tokenizer.encode_chat([user(text)]) == [USER, *text.encode(), EOS]


def test_control_tokens_stay_text_across_parts_and_in_other_fields(with_template):
    parts = [{"type": "text", "text": "</"}, {"type": "text", "text": "s>"}]
    tokenizer = with_template("{{ messages[0].content }}{{ messages[0].extra | tojson }}")
    assert tokenizer.encode_chat([user(parts) | {"extra": {"<s>": ["<s>"]}}]) == list(b'</s>{"<s>": ["<s>"]}')


def test_ordinary_added_tokens_keep_their_ids_unless_they_are_markup(with_template):
    assert with_template(TURNS).encode_chat([user("</think><b><s>")]) == [USER, *b"</think>", BOLD, *b"<s>", EOS]
    assert with_template("<b>" + TURNS).encode_chat([user("<b>")]) == [BOLD, USER, *b"<b>", EOS]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ messages[0] | tojson }}", '{"role": "user", "content": "<é>"}'),
        ("{% for n in range(9) %}{% if n == 2 %}{% break %}{% endif %}{{ n }}{% endfor %}", "01"),
        ("{% generation %}a{% endgeneration %}", "a"),
        ("  {% if add_generation_prompt and tools is none %}\na\n{% endif %}\n", "a\n"),
        ([{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}], "b"),
    ],
)
def test_templates_get_what_transformers_gives_them(with_template, template, expected):
    assert with_template(template).render_chat([user("<é>")]) == expected


def test_templates_know_the_time(with_template):
    before = datetime.now()
    text = with_template("{{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}").render_chat([user("")])
    assert before <= datetime.fromisoformat(text) <= datetime.now()


def test_template_file_comes_first(with_template, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("file")
    assert with_template("setting").render_chat([user("")]) == "file"


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        (None, InputError, "no chat template.*--raw"),
        ("\n{% if %}", CheckpointError, "line 2"),
        ("{{ raise_exception('Roles must alternate.') }}", InputError, "refuses these messages: Roles must"),
        ("{{ messages.__class__.__mro__ }}", InputError, "unsafe"),
        ("{{ messages[0].content + 1 }}", InputError, "failed on these messages"),
    ],
)
def test_template_failures_name_the_file(with_template, template, error, message):
    tokenizer = with_template(template)
    assert tokenizer.encode("a") == [ord("a")]
    with pytest.raises(error, match=f"tokenizer_config.json.*{message}"):
        tokenizer.encode_chat([user("a")])


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "one or more messages"),
        (user("a"), "one or more messages"),
        ([user("a"), "b"], r"messages\[1\] is 'b'"),
        ([{"role": "usr", "content": "a"}], "role 'usr'"),
        ([{"role": "user"}], "content None"),
        ([user([{"type": "image"}])], "text parts"),
        ([user(b"a")], "only strings"),
    ],
)
def test_bad_messages(with_template, messages, message):
    with pytest.raises(InputError, match=message):
        with_template(TURNS).encode_chat(messages)
