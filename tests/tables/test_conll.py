import gzip

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from labellings import as_columns, as_conllu, sentences
from support import shared

from metricfit.files._conll import looks_like_sentences, read_corpus

TREE = """# text = Don't go
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\t_\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\t_\t_\t3\tadvmod\t_\t_
2.1\tyou\tyou\tPRON\t_\t_\t_\t_\t3:nsubj\t_
3\tgo on\tgo\tVERB\t_\t_\t0\troot\t_\t_

1\t#\t#\tSYM\t_\t_\t0\troot\t_\t_
"""


def test_the_oddities_of_real_column_files(write, notes):
    text = (
        "-DOCSTART- -X- O\n\n# id 7 domain=news\n# # B-NP\n#tag NN I-NP\n \t \n\n10\u00a0000  CD O \n-DOCSTART-\na b c"
    )
    corpus = read_corpus(write(text))
    assert corpus.cells(0) == [["#", "#tag"], ["10\u00a0000"], ["a"]]
    assert corpus.cells(2) == [["B-NP", "I-NP"], ["O"], ["c"]]
    assert "2 -DOCSTART- line(s) and 1 comment line(s)" in notes[0]


@pytest.mark.parametrize("blank", ["\t", " "])
@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_comments_are_never_tokens_though_a_hash_can_be(write, blank, width):
    comments = "# newdoc id = d1\n# newpar\n# sent_id=1\n# text = Hi there\n# id = 7\n"
    tokens = [blank.join([word, *"OOOO"[: width - 1]]) + "\n" for word in ("#", "#tag", "Hi")]
    corpus = read_corpus(write(comments + tokens[0] + "# note = late\n" + "".join(tokens[1:])))
    assert corpus.cells(0) == [["#", "#tag", "Hi"]]


def test_ranges_and_decimal_ids_are_not_nodes(write):
    corpus = read_corpus(write(TREE))
    assert (corpus.format, corpus.heads()) == ("conllu", [[3, 3, 0], [0]])
    assert corpus.cells(1) == [["Do", "n't", "go on"], ["#"]]
    assert corpus.tagged([["A", "PART", "VERB"], ["SYM"]], 3) == TREE.replace("AUX", "A")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.text("a#=é\"',-", min_size=1, max_size=3), min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from([" ", "\t", " \t "]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([lambda text: text.encode(), lambda text: gzip.compress(text.encode("utf-16"))]),
)
def test_any_tokens_come_back_however_the_file_is_saved(tmp_path_factory, words, blank, newline, encode):
    path = tmp_path_factory.getbasetemp() / "any.conll"
    path.write_bytes(encode((2 * newline).join(newline.join(f"{w}{blank}O" for w in sentence) for sentence in words)))
    assert read_corpus(str(path)).cells(0) == words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n-DOCSTART- O\n", "holds no tokens"),
        ("a O\nb O\n\nc d O\n", "line 4 has 3 column.*most lines have 2"),
        (TREE.replace("\taux\t_\t_", "\taux"), "line 3 has 8 column.*CoNLL-U has 10"),
        (TREE.replace("\n\n", "\n"), "line 7: ID is '1' where 4 is due"),
        (TREE.replace("3\taux", "9\taux"), "line 3: HEAD is '9'"),
        (TREE.replace("3\taux", "1\taux"), "line 3: HEAD is '1'"),
        ("a O\n", "not CoNLL-U"),
    ],
)
def test_a_broken_file_is_refused_with_the_line(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_corpus(write(text)).heads()


@pytest.mark.parametrize(
    ("text", "likely", "surely"),
    [
        (as_columns(sentences(400)), True, True),
        (as_conllu(sentences(1)), True, True),
        ("the DET\ncat NOUN\n\nit PRON\n", True, False),
        ("a b\n1 2\n3 4\n\n", False, False),
        ("a,b\n1,2\n\n3,4\n", False, False),
        ("1\t2\t3\t4\t5\t6\t7\t8\t9\t0\n" * 3, False, False),
    ],
    ids=["chunks", "conllu", "plain tags", "table", "csv", "ten numbers"],
)
def test_sentences_are_told_from_tables(write, text, likely, surely):
    for path in (write(text, "data.txt"), write(gzip.compress(text.encode()), "data.gz")):
        assert (looks_like_sentences(path, False), looks_like_sentences(path, True)) == (likely, surely)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("sequences/conll2000/test.txt.gz", (2012, 47377)), ("trees/en_ewt-ud-dev.conllu.gz", (2001, 25147))],
)
def test_published_corpora_have_their_published_sizes(name, sizes):
    corpus = read_corpus(str(shared(name)))
    assert (len(corpus.sentences), corpus.n_tokens) == sizes
