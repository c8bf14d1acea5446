import tracemalloc

import pytest
from support.chat_tokenizers import chat_tokenizer

from vyrec.errors import Error, InputError
from vyrec.text.chats import sandbox

HELLO = [{"role": "user", "content": "Hello"}]
BIG = "{% set big = 'a' * 10000 %}"


def growing(value, start="'ab'"):
    loop = "{% for _ in range(24) %}{% set ns.x = " + value + " %}{% endfor %}"
    return "{% set ns = namespace(x=" + start + ") %}" + loop


@pytest.fixture
def render(tmp_path, monkeypatch):
    monkeypatch.setattr(sandbox, "BASE_SIZE", 20_000)
    monkeypatch.setattr(sandbox, "BASE_STEPS", 2000)
    return lambda template, messages=HELLO: chat_tokenizer(tmp_path, "plain", template).render_chat(messages)


@pytest.mark.parametrize(
    "template",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ raise_exception.__self__._path }}",
        "{{ strftime_now.__globals__.keys() }}",
        "{{ (messages | attr('__class__')).mro() }}",
        "{{ '{0.__class__.__mro__}'.format(messages) }}",
        "{{ (messages | map('string')).gi_frame.f_globals }}",
        "{{ messages.append(1) }}",
        "{% include 'tokenizer.json' %}",
    ],
)
def test_a_template_reaches_only_its_data(render, template):
    with pytest.raises(InputError, match=r"unsafe|no loader"):
        render(template)


@pytest.mark.parametrize(
    "template",
    [
        "{{ 'a' * 10**8 }}",
        "{{ [[1] * 1000] * 1000 }}",
        growing("ns.x + ns.x"),
        growing("ns.x ~ ns.x"),
        growing("[ns.x, ns.x]"),
        growing("(ns.x, ns.x)"),
        growing("{'a': ns.x, 'b': ns.x}"),
        growing("dict(a=ns.x, b=ns.x)"),
        "{% macro f(n) %}{{ f(n - 1, varargs, varargs) if n }}{% endmacro %}{{ f(24) }}",
        BIG + "{% for _ in range(100) %}{{ big }}{% endfor %}",
        BIG + "{{ big | replace('a', big) }}",
        BIG + "{{ big.encode().replace('a'.encode(), big.encode()) }}",
        BIG + "{{ range(999) | select | join(big) }}",
        BIG + "{{ big.join(range(999) | map('string')) }}",
        BIG + "{{ ('{0}' * 999).format(big) }}",
        BIG + "{{ ('%(a)s' * 999) % {'a': big} }}",
        BIG + "{{ ('a\n' * 999) | indent(big) }}",
        BIG + "{{ big.translate({97: big}) }}",
    ],
)
def test_huge_values_are_refused_before_they_are_made(render, template):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="a value longer than"):
            render(template)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(20) }}", "too many steps"),
        (BIG + "{{ range(999) | map('replace', '', big[:4000]) | list }}", "too many steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 9 ** 99999 }}", "too large a number"),
        (growing("ns.x * ns.x", "9"), "too large a number"),
        ("{{ 'a' | center(10**8) }}", "width"),
        ("{{ 1.5 | round(10**5, 'ceil') }}", "width"),
        ("{{ '%99999999s' % 'a' }}", "too wide"),
        ("{{ '{:99999999}'.format('a') }}", "too wide"),
        ("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "nests too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_work_is_bounded(render, template, complaint):
    with pytest.raises(Error, match=complaint):
        render(template)


def test_time_is_bounded(render, monkeypatch):
    monkeypatch.setattr(sandbox, "BASE_SECONDS", -1)
    with pytest.raises(InputError, match="takes too long"):
        render("{% for m in messages %}{% endfor %}")


def test_namespaces_are_not_written_out(render):
    assert render(growing("namespace(a=ns.x, b=ns.x)") + "{{ ns.x }}") == "<namespace>"


def test_the_bounds_grow_with_the_chat(render):
    template = (
        "{% set ns = namespace(text='') %}{% for m in messages[:] %}{% for key, value in m.items() %}"
        "{% set ns.text = ns.text + '{}'.format(value | trim) %}{% endfor %}{% endfor %}"
        "{{ ns.text | replace('user', '') }}{{ messages | tojson(separators=(',', ':')) | length }}"
    )
    assert render(template, [{"role": "user", "content": "a" * 100}] * 1000) == "a" * 100_000 + "129001"
