"""No error or line of the log carries a URL's credentials, whoever wrote it."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llme_dask.errors import LlmeError, TransientError, log, without_secrets

URL = "https://me:sesame@host/v.txt?sig=sesame"


def test_an_error_has_no_credentials():
    error = pickle.loads(pickle.dumps(TransientError(f"{URL}: the server answered 503")))
    assert error.args == ("https://host/v.txt: the server answered 503",)


def test_the_log_has_no_credentials_even_in_a_traceback(caplog):
    error = LlmeError("outer")
    error.__cause__ = OSError(f"a library quotes {URL}")
    log.warning("cannot read %s", URL, exc_info=error)
    assert "cannot read https://host/v.txt\nOSError: a library quotes https://host/v.txt\n" in caplog.text
    assert "sesame" not in caplog.text


@settings(derandomize=True, max_examples=200)
@given(st.text("ab1:/?#%=+", max_size=8), st.sampled_from(["{}", "at {}: gone", "{}, then s3://b/c"]))
def test_any_password_is_left_out(password, message):
    assert without_secrets(message.format(f"s3://me:x{password}@host/v?s=1")) == message.format("s3://host/v")


@pytest.mark.parametrize("text", ["http://[::1]:8/a@b", "http://host:8/a@b", "at tcp://host:1; does it need tls://?"])
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/a.txt: line 3: 'what?' is not a number",
        "https://host/a.txt: the columns are id, why?, and how?much",
        "https://host/a.txt has the word 'wh?t' twice",
        "s3://bucket/what?.txt: no such file",
    ],
)
def test_a_question_mark_in_a_message_is_no_query(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize("url", ["https://host/a", "https://host/my file (1).vec", "HTTP://host/a,b"])
@pytest.mark.parametrize("query", ["?sesame", "?sig=sesame", "?a=1&b=sesame?sesame", "?sesame=", "?a[0]='sesame'&b"])
@pytest.mark.parametrize("message", ["{}", "url='{}', why?", "cannot read it ({})", "{}: line 3: 'what?' is odd"])
def test_a_query_is_left_out_and_the_text_around_it_stays(url, query, message):
    assert without_secrets(message.format(url + query)) == message.format(url)
