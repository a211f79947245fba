import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from grenade.data import Vocabulary, one_hot


@pytest.mark.parametrize("indices", [2, [2, 0], [[1], [2]], [], [2.0], np.array([1], ">u8")])
def test_one_hot_picks_rows_of_the_identity(indices):
    expected = np.eye(3, dtype=np.float32)[np.asarray(indices, int)]
    np.testing.assert_array_equal(one_hot(indices, 3), expected, strict=True)


def test_one_hot_takes_a_dtype_and_counts_beyond_that_of_the_indices():
    vectors = one_hot(np.array([255], np.uint8), 300, dtype=bool)
    assert vectors.dtype == bool
    assert np.flatnonzero(vectors).tolist() == [255]


@pytest.mark.parametrize("index", [3, -1, 2**32, 2**70, 1.5, float("nan"), float("inf")])
@pytest.mark.parametrize("use", [lambda indices: one_hot(indices, 3), Vocabulary("abc").decode])
def test_a_bad_index_is_named(use, index):
    with pytest.raises(ValueError, match=rf"index {index} at \[1\].*less than 3"):
        use([0, index])


def test_one_hot_refuses_text_and_no_classes():
    with pytest.raises(TypeError, match="whole numbers"):
        one_hot(["1"], 3)
    for count in 0, 2**70:
        with pytest.raises(ValueError, match="count"):
            one_hot([], count)


def test_symbols_are_sorted_and_numbered_from_zero():
    vocabulary = Vocabulary("hello")
    assert (len(vocabulary), vocabulary.symbols) == (4, ("e", "h", "l", "o"))
    np.testing.assert_array_equal(vocabulary.encode("hole"), np.int64([1, 3, 2, 0]), strict=True)
    assert vocabulary.decode(3) == "o"
    assert "h" in vocabulary
    assert "x" not in vocabulary
    assert repr(vocabulary) == "Vocabulary('ehlo')"
    assert pickle.loads(pickle.dumps(vocabulary)) == vocabulary != Vocabulary("help")


@given(
    st.text() | st.lists(st.text()) | st.lists(st.integers()) | st.lists(st.tuples(st.integers()))
)
def test_decode_undoes_encode(symbols):
    vocabulary = Vocabulary(symbols)
    assert vocabulary.decode(vocabulary.encode(symbols)) == symbols


def test_arrays_and_iterators_are_sequences_too():
    vocabulary = Vocabulary(np.array(["dog", "cat", "dog"]))
    assert repr(vocabulary) == "Vocabulary(['cat', 'dog'])"
    assert vocabulary.encode(iter(["dog", "cat"])).tolist() == [1, 0]


@pytest.mark.parametrize("unknown", [None, "?", "<unk>"])
@pytest.mark.parametrize("text", ["good film", "a", "unseen words", "", np.str_("ai"), b"good"])
@pytest.mark.parametrize("words", [["good", "film"], ["a", "i", "ai", " "], ["<a>"], [(1, 2)]])
def test_a_vocabulary_of_words_refuses_a_string(words, text, unknown):
    with pytest.raises(ValueError, match=r"letter by letter.*pass a list"):
        Vocabulary(words, unknown=unknown).encode(text)


def test_a_rare_word_is_unknown():
    assert Vocabulary(["good", "film"], unknown="?").encode(["good", "plot"]).tolist() == [2, 0]


@pytest.mark.parametrize("letters", ["ai", ["a", "i"], np.array(["a", "i"])])
def test_letters_may_have_long_added_symbols(letters):
    vocabulary = Vocabulary(letters, padding="PAD", unknown="UNK")
    assert vocabulary.encode("aix").tolist() == [2, 3, 1]


def test_letters_may_stand_beside_special_tokens():
    vocabulary = Vocabulary(["<pad>", "a", "i"], unknown="?")
    assert vocabulary.encode("ai").tolist() == [2, 3]
    with pytest.raises(ValueError, match="letter by letter"):
        vocabulary.encode("ai<pad>")


def test_bytes_are_symbols_too():
    assert Vocabulary(b"hello").encode(b"he").tolist() == [1, 0]


def test_vocabulary_refusals():
    with pytest.raises(ValueError, match="'x', at position 2, is not in"):
        Vocabulary("ab").encode("abx")
    with pytest.raises(ValueError, match=r"shape \(1, 1\)"):
        Vocabulary("ab").decode([[0]])
    with pytest.raises(ValueError, match="NaN"):
        Vocabulary([1.0, float("nan")])
    with pytest.raises(TypeError, match="cannot be sorted"):
        Vocabulary(["a", 1])
